package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/user"
	"path/filepath"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// ownershipOf returns nil for a directory that does not exist.
func ownershipOf(path string) (*safedir.Ownership, error) {
	dir, err := safedir.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, refuse("put a plain directory in its place", "%s cannot be used (%v)", path, err)
	}
	defer dir.Close()
	found, err := dir.Ownership()
	return &found, err
}

// namesIn lists a directory. One that does not exist is empty.
func namesIn(path string) ([]string, error) {
	dir, err := safedir.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Names()
	slices.Sort(names)
	return names, err
}

// checkHoldsOnlyTablespaces keeps root from giving the server a directory that has somebody else's files.
func checkHoldsOnlyTablespaces(location string, names []string) error {
	foreign := slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || setup.IsVersionDir(name) })
	if len(foreign) > 0 {
		return refuse("choose a new or empty directory as --location", "%s holds other files: %s", location, listed(foreign))
	}
	return nil
}

// planLocation makes the location the server's, and records what undo may do with it.
func (s *setupPlanner) planLocation(_ context.Context, gaps setup.Gaps) error {
	found, err := ownershipOf(s.Location)
	if err != nil {
		return err
	}
	if s.isNewHere() {
		s.recordOrigin(found)
	}
	wrong := len(gaps.Of(setup.WrongLocation)) > 0
	if !wrong && s.Tablespace != nil {
		return nil
	}
	names, err := namesIn(s.Location)
	if err = cmp.Or(err, checkHoldsOnlyTablespaces(s.Location, names)); err == nil && wrong {
		planInstall(s.plan, s.Place, Step{ID: "location", Title: "Give the server a directory for the tablespace"}, s.Location)
	}
	return err
}

func (s *setupPlanner) recordOrigin(found *safedir.Ownership) {
	switch {
	case found == nil:
		_, existing, _ := safedir.Resolve(s.Location) // it resolved a moment ago
		s.record.OwnedFrom = s.Location
		for parent := filepath.Dir(s.Location); parent != existing && parent != "/"; parent = filepath.Dir(parent) {
			s.record.OwnedFrom = parent
		}
	case s.Tablespace != nil && s.Mounts.Holding(s.Location).Mountpoint != s.Location:
		s.record.OwnedFrom = s.Location
	default:
		s.record.Borrowed = found
	}
}

// planDirectories makes the version directory and those of the databases. The
// server would make the latter on first use, but that is too late to mount on.
func (s *setupPlanner) planDirectories(_ context.Context, gaps setup.Gaps) error {
	for _, path := range gaps.Paths() {
		if _, err := ownershipOf(path); err != nil {
			return err
		}
	}
	planInstall(s.plan, s.Place, Step{ID: "directories", Title: "Give the server its directories in the tablespace"}, gaps.Paths()...)
	return nil
}

func planInstall(p *Plan, place setup.Place, step Step, paths ...string) {
	step.Commands = mapped(paths, func(path string) string { return installLine(place.Owner, path) })
	p.add(step, func(context.Context, waiter) (string, error) {
		return "", errors.Join(mapped(paths, func(path string) error { return install(place, path) })...)
	})
}

func installLine(o safedir.Ownership, path string) string {
	owner, group := fmt.Sprint(o.UID), fmt.Sprint(o.GID)
	if account, err := user.LookupId(owner); err == nil {
		owner = account.Username
	}
	if named, err := user.LookupGroupId(group); err == nil {
		group = named.Name
	}
	return quote.Shell("install", "-d", "-o", owner, "-g", group, "-m", fmt.Sprintf("%o", o.Mode), path)
}

func install(place setup.Place, path string) error {
	dir, err := safedir.MakeAll(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if found, err := dir.Ownership(); err != nil || place.ServerOwns(&found) {
		return err
	}
	if path == place.Location { // it may have been swapped for another since it was looked at
		names, err := dir.Names()
		if err = cmp.Or(err, checkHoldsOnlyTablespaces(path, names)); err != nil {
			return err
		}
	}
	// After a power cut, recovery must find the owner as well as the directory.
	return errors.Join(dir.Own(place.Owner), dir.Sync())
}
