package systemd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	packaged "github.com/pgtempest/pgtempest/packaging/systemd"
)

const (
	unitDir = "/etc/systemd/system"
	ownUnit = unitDir + "/" + packaged.Name
	// ownMark begins each file that is pgtempest's to replace and remove.
	ownMark = "# Written by pgtempest watch --enable, which replaces it. Put changes of your own in another file.\n"
)

// A Service is the name of one instance of the watch unit.
type Service string

// ServiceFor returns the service that watches the server on a port.
func ServiceFor(port uint16) Service {
	return Service(strings.Replace(packaged.Name, "@", fmt.Sprint("@", port), 1))
}

func (s Service) dropInPath() string {
	return filepath.Join(unitDir, string(s)+".d", "10-pgtempest.conf")
}

// Configured reports whether the service has a drop-in from watch --enable.
func (s Service) Configured() bool { return contentOf(s.dropInPath()) != "" }

// A File is a unit file as it is, and as it should be.
type File struct{ Path, Current, Wanted string }

// Write gives the file its wanted content, atomically and durably.
func (f File) Write() error {
	dir, err := safedir.MakeAll(filepath.Dir(f.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	err = renameio.WriteFile(f.Path, []byte(f.Wanted), 0o644, renameio.WithTempDir(dir.Path), renameio.IgnoreUmask())
	return errors.Join(err, dir.Sync())
}

// UnitFile returns the unit, unless somebody else provides it: a package keeps
// its own unit up to date, and the operator's unit is the operator's.
func UnitFile() (file File, ours bool) {
	provided := slices.ContainsFunc([]string{unitDir, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"},
		func(dir string) bool { _, err := os.Lstat(filepath.Join(dir, packaged.Name)); return err == nil })
	return File{ownUnit, contentOf(ownUnit), ownMark + packaged.Unit}, !provided || isOwn(ownUnit)
}

// OwnFiles lists the files that go when the service is removed.
func (s Service) OwnFiles() []string {
	var files []string
	if isOwn(s.dropInPath()) {
		files = append(files, s.dropInPath())
	}
	// Another cluster's instance may need the unit still.
	instances := strings.Replace(packaged.Name, "@", "@?*", 1)
	configured, _ := filepath.Glob(filepath.Join(unitDir, instances+".d")) // the patterns are constant
	enabled, _ := filepath.Glob(filepath.Join(unitDir, "*.wants", instances))
	if isOwn(ownUnit) && !slices.ContainsFunc(slices.Concat(configured, enabled), func(path string) bool { return !strings.Contains(path, string(s)) }) {
		files = append(files, ownUnit)
	}
	return files
}

// Remove removes the service's files.
func (s Service) Remove() error {
	for _, file := range s.OwnFiles() {
		if err := os.Remove(file); err != nil {
			return err
		}
	}
	_ = os.Remove(filepath.Dir(s.dropInPath())) // unless the operator has a file there too
	return nil
}

func contentOf(path string) string {
	content, _ := os.ReadFile(path) // root fails only on what is not there
	return string(content)
}

func isOwn(path string) bool { return strings.HasPrefix(contentOf(path), ownMark) }
