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

func instance(name string) Service { return Service(strings.Replace(packaged.Name, "@", "@"+name, 1)) }

// configured lists the services that have drop-ins, and whose instance names match a pattern.
func configured(pattern string) (services []Service) {
	dirs, _ := filepath.Glob(filepath.Join(unitDir, string(instance(pattern))+".d")) // no pattern is malformed
	for _, dir := range dirs {
		services = append(services, Service(strings.TrimSuffix(filepath.Base(dir), ".d")))
	}
	return services
}

// ServiceOf returns the service of the server that has, or had, one of these data directories.
// A new one is named after the port, with a number added if another server's has that name.
func ServiceOf(port uint16, dataDirs ...string) Service {
	for _, s := range configured("?*") {
		dir := s.DataDir()
		if dir != "" && slices.Contains(dataDirs, dir) {
			return s
		}
	}
	s := instance(fmt.Sprint(port))
	for n := 2; s.DataDir() != ""; n++ {
		s = instance(fmt.Sprint(port, "-", n))
	}
	return s
}

// NamedAfter returns the services that may be meant by a port alone.
func NamedAfter(port uint16) []Service {
	return append(configured(fmt.Sprint(port, "-*")), instance(fmt.Sprint(port)))
}

// DataDirs lists the data directories of the servers that have a service.
func DataDirs() (dirs []string) {
	for _, s := range configured("?*") {
		if dir := s.DataDir(); dir != "" {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func (s Service) dropInPath() string {
	return filepath.Join(unitDir, string(s)+".d", "10-pgtempest.conf")
}

// Configured reports whether the service has a drop-in from pgtempest.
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
	dirs := []string{unitDir, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}
	provided := slices.ContainsFunc(dirs, func(dir string) bool {
		_, err := os.Lstat(filepath.Join(dir, packaged.Name))
		return err == nil
	})
	return File{ownUnit, contentOf(ownUnit), ownMark + packaged.Unit}, !provided || isOwn(ownUnit)
}

// OwnFiles lists the files that go when the service is removed.
func (s Service) OwnFiles() []string {
	var files []string
	if isOwn(s.dropInPath()) {
		files = append(files, s.dropInPath())
	}
	// Another cluster's instance may need the unit still.
	enabled, _ := filepath.Glob(filepath.Join(unitDir, "*.wants", string(instance("?*")))) // the pattern is constant
	shared := slices.ContainsFunc(configured("?*"), func(other Service) bool { return other != s }) ||
		slices.ContainsFunc(enabled, func(link string) bool { return filepath.Base(link) != string(s) })
	if isOwn(ownUnit) && !shared {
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
