package mounter

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// contents are the names of the relation files in a directory.
type contents struct {
	temp      []string
	permanent []string
	hasData   bool // a permanent file is not empty
}

func contentsOf(ctx context.Context, dir *safedir.Dir) (c contents, err error) {
	err = tempfiles.Each(ctx, dir.Handle(), func(file tempfiles.Entry) {
		if file.Kind == tempfiles.Temp {
			c.temp = append(c.temp, file.FileName())
		} else if size, _, ok := file.Stat(); ok {
			c.permanent, c.hasData = append(c.permanent, file.FileName()), c.hasData || size > 0
		}
	})
	return c, err
}

func (c contents) empty() bool { return len(c.temp)+len(c.permanent) == 0 }

// contentsAt treats a missing directory as an empty one.
func contentsAt(ctx context.Context, path string) (contents, error) {
	dir, err := safedir.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return contents{}, nil
	}
	if err != nil {
		return contents{}, err
	}
	defer dir.Close()
	return contentsOf(ctx, dir)
}

// removeFiles allows for a starting server, which removes temp files too.
func removeFiles(dir *safedir.Dir, names []string) error {
	for _, name := range names {
		if err := os.Remove(filepath.Join(dir.Handle(), name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Sweep removes the directory of a version whose server is down, with the spills and temp files
// of all its databases. Any other file stays, and so does a directory that is mounted on.
func Sweep(ctx context.Context, versionDir string) error {
	version, err := safedir.Open(versionDir)
	if err != nil {
		return ignoreMissing(err)
	}
	defer version.Close()
	if err := version.RemoveAll("pgsql_tmp"); err != nil {
		return err
	}
	names, err := version.Names()
	for _, name := range names {
		if setup.OIDOf(name) != 0 {
			err = errors.Join(err, sweepDatabase(ctx, filepath.Join(versionDir, name)))
		}
	}
	return errors.Join(err, removeIfEmpty(versionDir))
}

// SweepLine is the shell line that does what [Sweep] does.
func SweepLine(versionDir string) string {
	return quote.Shell("find", versionDir, "-xdev", "(", "-path", "*/pgsql_tmp/*", "-o", "-type", "f", "-name", "t[0-9]*_*",
		"-o", "-type", "d", "-empty", ")", "-delete")
}

func sweepDatabase(ctx context.Context, path string) error {
	dir, err := safedir.Open(path)
	if err != nil {
		return ignoreMissing(err)
	}
	defer dir.Close()
	if _, err := dir.Tmpfs(); err == nil {
		return nil
	}
	found, err := contentsOf(ctx, dir)
	return errors.Join(err, removeFiles(dir, found.temp), removeIfEmpty(path))
}

func removeIfEmpty(path string) error {
	if err := safedir.RemoveEmpty(path); !errors.Is(err, syscall.ENOTEMPTY) {
		return err
	}
	return nil
}
