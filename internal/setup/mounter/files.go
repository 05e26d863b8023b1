package mounter

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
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
