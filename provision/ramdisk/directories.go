package ramdisk

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

// ownershipOf returns nil for a directory that does not exist.
func ownershipOf(path string) (*safedir.Ownership, error) {
	found, err := safedir.Ask(path, (*safedir.Dir).Ownership)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, refuseUnusable(path, err)
	}
	return &found, nil
}

func refuseUnusable(path string, cause error) error {
	return provision.Refuse("put a plain directory in its place", "%s cannot be used (%v)", path, cause)
}

// namesIn lists a directory. One that does not exist is empty.
func namesIn(path string) ([]string, error) {
	names, err := safedir.Ask(path, (*safedir.Dir).Names)
	slices.Sort(names)
	return names, safedir.IgnoreMissing(err)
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
	if foreign := mounter.ForeignNames(names); len(foreign) > 0 {
		return provision.Refuse("run setup with a new or empty directory as --location", "%s holds other files: %s",
			s.Location, lists.Brief(foreign))
	}
	if err == nil && wrong {
		s.addInstall("location", "Give the server a directory for the tablespace", s.Location)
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
	s.addInstall("directories", "Give the server its directories in the tablespace", gaps.Paths()...)
	return nil
}

func treeOf(place setup.Place) mounter.Tree {
	return mounter.Tree{Location: place.Location, Owner: place.Owner}
}

func (p planner) addInstall(id, title string, paths ...string) {
	tree := treeOf(p.Place)
	lines := lists.Map(paths, func(path string) string { return tree.InstallLine(path) })
	p.plan.Do(id, title, lines, func(context.Context) error { return tree.Install(paths...) })
}
