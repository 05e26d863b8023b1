package mounter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// CheckMount returns why [Disk.Mount] would leave the disk unmounted.
func (d Disk) CheckMount(ctx context.Context, server Server) error {
	beneath, err := contentsAt(ctx, d.Path)
	return errors.Join(err, d.obstacle(server, beneath))
}

// obstacle looks at the server after the files were listed: if it can have no temp tables now, none of those files is in use.
func (d Disk) obstacle(server Server, beneath contents) error {
	if p := server.Postmaster; p != nil {
		version, err := p.VersionDir()
		switch {
		case err != nil:
			return err
		case version != filepath.Base(filepath.Dir(d.Path)):
			return ErrOtherVersion
		case strings.HasPrefix(version, "PG_13_") && !p.HasTablespaceIn(d.setup.Location):
			return ErrTooEarly
		}
	}
	switch {
	case len(beneath.permanent) > 0:
		return ErrPermanent
	case len(beneath.temp) > 0 && (server.MayHaveTempTables() || server.sharesFiles()):
		return ErrInUse
	}
	return nil
}

// Quiet reports whether no file has been made or removed on the disk's path for a
// second. On an open server, an empty directory that is not quiet is about to get a file.
func (d Disk) Quiet() bool {
	info, err := os.Lstat(d.Path)
	return err != nil || time.Since(info.ModTime()).Abs() > time.Second
}

// Mount makes the directories that are missing, removes stale temp files, such
// as pg_rewind copies, and mounts the disk. A disk that is mounted stays as it is.
func (d Disk) Mount(ctx context.Context, stateDir state.Dir, server Server) error {
	return d.mountAfter(ctx, stateDir, server, func() error {
		// The location comes first, whatever else stands in the way: recovery stops without it.
		if err := d.CheckMount(ctx, server); err != nil {
			return errors.Join(err, d.tree.Install(d.tree.Location))
		}
		if err := d.tree.Install(d.directories()...); err != nil {
			return err
		}
		return removeTempFiles(ctx, d.Path, func(beneath contents) error { return d.obstacle(server, beneath) })
	})
}

// MountOnEmpty is [Disk.Mount] for a caller that has made the directory, and has asked the server that nothing there is in use.
func (d Disk) MountOnEmpty(ctx context.Context, stateDir state.Dir, server Server) error {
	return d.mountAfter(ctx, stateDir, server, func() error { return nil })
}

func (d Disk) mountAfter(ctx context.Context, stateDir state.Dir, server Server, prepare func() error) error {
	defer excludeOtherMounters(stateDir)()
	mounted, err := d.Mounted()
	if mounted || err != nil {
		return err
	}
	if err := prepare(); err != nil {
		return err
	}
	dir, err := safedir.Open(d.Path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Mount(d.options...); err != nil {
		return err
	}
	return d.keepOrTakeBack(context.WithoutCancel(ctx), dir, server)
}

// keepOrTakeBack looks beneath the new mount, through a directory that was
// opened before it, since a file may have been made in the last instant.
func (d Disk) keepOrTakeBack(ctx context.Context, covered *safedir.Dir, server Server) error {
	beneath, cause := contentsOf(ctx, covered)
	switch {
	case cause != nil:
	case len(beneath.permanent) > 0:
		cause = ErrPermanent
	case len(beneath.temp) > 0:
		cause = ErrInUse
	case !server.Sees(d.Path):
		cause = fmt.Errorf("the server does not see mounts that are made from here: use nsenter --target %d --mount", server.PID)
	default:
		return nil
	}
	above, err := contentsAt(ctx, d.Path)
	if err == nil && above.empty() && safedir.Unmount(d.Path) == nil {
		return cause
	}
	return fmt.Errorf("it is mounted, but a session made a file beneath it at that very moment, "+
		"and may get errors until it reconnects: %w", cause)
}

// excludeOtherMounters keeps two processes from stacking a tmpfs each. A full or
// read-only state directory must not keep the disk away, so it may lock nothing.
func excludeOtherMounters(stateDir state.Dir) (release func()) {
	file, err := safedir.OpenFile(string(stateDir), "protection-mounting", os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return func() {}
	}
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	return func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN); file.Close() }
}
