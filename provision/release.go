package provision

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// removeIfEmpty removes a directory that holds only empty directories, down to
// depth levels, and reports whether it is gone.
func removeIfEmpty(path string, depth int) (bool, error) {
	if depth > 0 {
		names, err := namesIn(path)
		if err != nil && !notOurs(err) {
			return false, err
		}
		for _, name := range names {
			if _, err := removeIfEmpty(filepath.Join(path, name), depth-1); err != nil {
				return false, err
			}
		}
	}
	err := safedir.RemoveEmpty(path)
	if notOurs(err) {
		return false, nil
	}
	return err == nil, err
}

func notOurs(err error) bool {
	return slices.ContainsFunc([]error{syscall.ENOTEMPTY, syscall.ENOTDIR, syscall.EBUSY, safedir.ErrSymlink},
		func(kind error) bool { return errors.Is(err, kind) })
}

// planRelease gives up the location: removes what was made, and hands back what was borrowed.
func planRelease(p *Plan, db *lazyConn, place setup.Place, record state.Setup) {
	var owned []string
	for path := place.Location; record.OwnedFrom != "" && mounts.Within(path, record.OwnedFrom) && path != "/"; path = filepath.Dir(path) {
		owned = append(owned, path)
	}
	step := Step{ID: "release", Title: "Remove the directory", Commands: []string{checkpointSQL}}
	if was := record.Borrowed; was != nil {
		step.Title = "Hand the directory back as it was"
		step.Commands = append(step.Commands,
			quote.Shell("chown", fmt.Sprintf("%d:%d", was.UID, was.GID), place.Location), quote.Shell("chmod", fmt.Sprintf("%o", was.Mode), place.Location))
	} else {
		step.Commands = append(step.Commands, quote.Shell(append([]string{"rmdir"}, owned...)...))
	}
	p.add(step, func(ctx context.Context, _ waiter) (string, error) {
		if err := db.exec(ctx, anyDatabase, checkpointSQL); err != nil {
			return "", err
		}
		left, err := removeVersionDirs(place)
		if err != nil || len(left) > 0 {
			return fmt.Sprintf("%s stays, since it holds %s", place.Location, strings.Join(left, ", ")), err
		}
		return release(place.Location, owned, record.Borrowed)
	})
}

// removeVersionDirs removes the empty ones, such as pg_upgrade leaves, and returns what stays.
func removeVersionDirs(place setup.Place) (left []string, err error) {
	names, err := namesIn(place.Location)
	for _, name := range names {
		gone := name == "lost+found"
		if path := filepath.Join(place.Location, name); setup.IsVersionDir(name) && !place.UsedByNeighbour(path) {
			if gone, err = removeIfEmpty(path, 1); err != nil {
				return nil, err
			}
		}
		if !gone {
			left = append(left, name)
		}
	}
	return left, err
}

func release(location string, owned []string, borrowed *safedir.Ownership) (string, error) {
	for _, path := range owned {
		if gone, err := removeIfEmpty(path, 0); err != nil || !gone {
			return path + " stays, since it is not empty", err
		}
	}
	if borrowed == nil {
		return "", nil
	}
	dir, err := safedir.Open(location)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer dir.Close()
	return "", dir.Own(*borrowed)
}
