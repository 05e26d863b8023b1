package mounter

import (
	"context"
	"errors"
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
	found, err := safedir.Ask(path, func(dir *safedir.Dir) (contents, error) { return contentsOf(ctx, dir) })
	return found, safedir.IgnoreMissing(err)
}

// removeTempFiles removes those of a directory, unless check objects to what it holds.
func removeTempFiles(ctx context.Context, path string, check func(contents) error) error {
	dir, err := safedir.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	found, err := contentsOf(ctx, dir)
	if err := errors.Join(err, check(found)); err != nil {
		return err
	}
	for _, name := range found.temp {
		// A starting server removes them too.
		if err := safedir.IgnoreMissing(os.Remove(filepath.Join(dir.Handle(), name))); err != nil {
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
		return safedir.IgnoreMissing(err)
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
	mounted, err := IsMounted(path)
	if mounted || err != nil {
		return err
	}
	err = removeTempFiles(ctx, path, func(contents) error { return nil })
	return errors.Join(safedir.IgnoreMissing(err), removeIfEmpty(path))
}

func removeIfEmpty(path string) error {
	if err := safedir.RemoveEmpty(path); !errors.Is(err, syscall.ENOTEMPTY) {
		return err
	}
	return nil
}
