package fstab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const largestFile = 16 << 20

// ErrEdited means that somebody changed the file after it was read.
var ErrEdited = errors.New("somebody edited it meanwhile, and that edit was kept")

// A File is an fstab as it was read.
type File struct {
	Path    string // with symlinks resolved
	Content string
}

// Read reads the fstab at path. It refuses one over 16 MiB.
func Read(path string) (File, error) {
	resolved, err := filepath.Abs(path)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err != nil {
		return File{}, err
	}
	file, err := os.OpenFile(resolved, os.O_RDONLY|unix.O_NONBLOCK, 0) // a FIFO must not hang the open
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return File{}, fmt.Errorf("%s is not a regular file", path)
	}
	content, err := io.ReadAll(io.LimitReader(file, largestFile+1))
	if len(content) > largestFile {
		return File{}, fmt.Errorf("%s is over the limit of 16 MiB", path)
	}
	return File{resolved, string(content)}, err
}

// Entries parses the file.
func (f File) Entries() []Entry { return Parse(f.Content) }

// Obstacle returns why [File.Replace] would fail and what to do about it, or two empty strings.
func (f File) Obstacle() (cause, next string) {
	dir := filepath.Dir(f.Path)
	for _, path := range []string{f.Path, dir} {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) == nil && stat.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0 {
			return path + " is immutable or append-only", "lift that with chattr -ia, and put it back afterwards"
		}
	}
	switch err := unix.Access(dir, unix.W_OK); {
	case errors.Is(err, unix.EROFS):
		return f.Path + " is on a read-only file system", "remount that read-write, or name another file with --fstab"
	case err != nil:
		return "this account may not replace " + f.Path, "run pgtempest with sudo"
	}
	if mounted, _ := mountinfo.Mounted(f.Path); mounted { // if unsure, the rename will tell
		return f.Path + " is a mount point, so it cannot be replaced atomically", "name the file behind it with --fstab"
	}
	return "", ""
}

// Replace gives the file new content, atomically and durably, and keeps its
// owner, mode and extended attributes. It fails with ErrEdited if the file no
// longer holds what was read.
func (f File) Replace(content string) error {
	dir, err := os.Open(filepath.Dir(f.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	prefix := "." + filepath.Base(f.Path) + ".pgtempest-"
	removeDeadDrafts(dir, prefix)
	draft := filepath.Join(dir.Name(), fmt.Sprintf("%s%d-%d", prefix, os.Getpid(), time.Now().UnixNano()))
	discard := func() { _ = os.Remove(draft) } // a later run removes it otherwise
	defer discard()
	if err := writeLike(f.Path, draft, content); err != nil {
		return err
	}
	if !f.matchesFileAt(f.Path) {
		return ErrEdited
	}
	if err := f.swapIn(draft); err != nil {
		return err
	}
	discard()
	return dir.Sync()
}

// removeDeadDrafts clears what a killed run left.
func removeDeadDrafts(dir *os.File, prefix string) {
	names, _ := dir.Readdirnames(-1) // they do no harm if they stay
	for _, name := range names {
		rest, isDraft := strings.CutPrefix(name, prefix)
		if pid, _, _ := strings.Cut(rest, "-"); isDraft {
			if _, err := os.Stat("/proc/" + pid); err != nil {
				_ = os.Remove(filepath.Join(dir.Name(), name))
			}
		}
	}
}

// swapIn exchanges the draft with the file, then checks the old file. So it catches even a last-moment edit.
func (f File) swapIn(draft string) error {
	exchange := func() error {
		return unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, f.Path, unix.RENAME_EXCHANGE)
	}
	switch err := exchange(); {
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOSYS): // this file system cannot exchange
		return os.Rename(draft, f.Path)
	case err != nil:
		return err
	case !f.matchesFileAt(draft):
		return errors.Join(ErrEdited, exchange())
	}
	return nil
}

func (f File) matchesFileAt(path string) bool {
	now, err := Read(path)
	return err == nil && now.Content == f.Content
}

func writeLike(model, path, content string) error {
	info, err := os.Stat(model)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(content); err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return errors.Join(file.Chown(int(owner.Uid), int(owner.Gid)), copyAttributes(model, file), file.Chmod(info.Mode()), file.Sync())
}

func copyAttributes(from string, to *os.File) error {
	buffer := make([]byte, 64<<10) // the kernel's limit for the list and for a value
	n, err := unix.Listxattr(from, buffer)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(buffer[:n]), "\x00") {
		if name == "" || name == "security.ima" || name == "security.evm" { // these are signatures of the old content
			continue
		}
		if n, err = unix.Getxattr(from, name, buffer); err == nil {
			err = unix.Fsetxattr(int(to.Fd()), name, buffer[:n], 0)
		}
		if err != nil {
			return fmt.Errorf("copy the attribute %s: %w", name, err)
		}
	}
	return nil
}
