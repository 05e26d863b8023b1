package ramdisk

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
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

// ownedDirs are the location and those of its parents that setup made, the deepest first.
func ownedDirs(record state.Setup) (owned []string) {
	for path := record.Location; record.OwnedFrom != "" && mounts.Within(path, record.OwnedFrom) && path != "/"; path = filepath.Dir(path) {
		owned = append(owned, path)
	}
	return owned
}

func releaseStep(record state.Setup) provision.Step {
	if was := record.Borrowed; was != nil {
		return provision.Step{ID: "release", Title: "Give the directory its former owner and mode", Commands: []string{
			quote.Shell("chown", fmt.Sprintf("%d:%d", was.UID, was.GID), record.Location),
			quote.Shell("chmod", fmt.Sprintf("%o", was.Mode), record.Location),
		}}
	}
	return provision.Step{ID: "release", Title: "Remove the directory", Commands: []string{"rmdir " + quote.Shell(ownedDirs(record)...)}}
}

// addRelease gives up the location: removes what was made, and hands back what was borrowed.
func (p planner) addRelease(record state.Setup) {
	record.Location = p.Location
	step := releaseStep(record)
	step.Commands = append([]string{checkpointSQL}, step.Commands...)
	p.plan.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
		if err := p.db.Exec(ctx, checkpointSQL); err != nil {
			return "", err
		}
		left, err := removeVersionDirs(p.Place)
		if err != nil || len(left) > 0 {
			return fmt.Sprintf("%s stays, since it holds %s", p.Location, strings.Join(left, ", ")), err
		}
		return release(record)
	})
}

// removeVersionDirs removes the empty ones, such as pg_upgrade leaves, and returns what stays.
func removeVersionDirs(place setup.Place) (left []string, err error) {
	names, err := namesIn(place.Location)
	for _, name := range names {
		gone := name == "lost+found"
		path := filepath.Join(place.Location, name)
		if setup.IsVersionDir(name) && !place.UsedByNeighbour(path) {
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

func release(record state.Setup) (string, error) {
	for _, path := range ownedDirs(record) {
		gone, err := removeIfEmpty(path, 0)
		if err != nil || !gone {
			return path + " stays, since it is not empty", err
		}
	}
	if record.Borrowed == nil {
		return "", nil
	}
	names, err := namesIn(record.Location)
	if err != nil || slices.ContainsFunc(names, setup.IsVersionDir) {
		return record.Location + " stays as it is, since it holds the files of a server", err
	}
	return "", safedir.IgnoreMissing(safedir.In(record.Location, func(dir *safedir.Dir) error { return dir.Own(*record.Borrowed) }))
}
