package fstab

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestMain(m *testing.M) {
	pgtest.SeedProperties()
	os.Exit(pgtest.Main(m))
}

func written(t *testing.T, content string) File {
	path := filepath.Join(t.TempDir(), "fstab")
	pgtest.Must(t, os.WriteFile(path, []byte(content), 0o644))
	file, err := Read(path)
	pgtest.Must(t, err)
	return file
}

func wantAlone(t *testing.T, path, content string) {
	t.Helper()
	got, _ := os.ReadFile(path)
	entries, _ := os.ReadDir(filepath.Dir(path))
	if string(got) != content || len(entries) != 1 {
		t.Errorf("the file holds %q, want %q; its directory holds %v", got, content, entries)
	}
}

func TestReplaceKeepsSymlinkOwnerModeAndAttributes(t *testing.T) {
	pgtest.NeedRoot(t)
	path, link := written(t, "old\n").Path, filepath.Join(t.TempDir(), "link")
	pgtest.Must(t, errors.Join(os.Symlink(path, link), os.Chown(path, 12, 34),
		unix.Setxattr(path, "trusted.note", []byte("kept"), 0), os.Chmod(path, 0o440),
		os.WriteFile(filepath.Dir(path)+"/.fstab.pgtempest-99999999-1", nil, 0o600)))
	file, err := Read(link)
	pgtest.Must(t, err)
	pgtest.Must(t, file.Replace("new\n"))

	wantAlone(t, path, "new\n")
	var stat syscall.Stat_t
	note := make([]byte, 4)
	_, err = unix.Getxattr(link, "trusted.note", note)
	pgtest.Must(t, errors.Join(err, syscall.Stat(link, &stat)))
	target, _ := os.Readlink(link)
	if target != path || stat.Uid != 12 || stat.Gid != 34 || stat.Mode&0o777 != 0o440 || string(note) != "kept" {
		t.Errorf("link to %q, owner %d:%d, mode %o, attribute %q", target, stat.Uid, stat.Gid, stat.Mode, note)
	}
}

func TestEditMadeMeanwhileIsKept(t *testing.T) {
	file := written(t, "old\n")
	pgtest.Must(t, os.WriteFile(file.Path, []byte("theirs\n"), 0o644))
	if err := file.Replace("ours\n"); !errors.Is(err, ErrEdited) {
		t.Errorf("got %v", err)
	}
	// Even one that comes after the last look.
	if err := file.swapIn(written(t, "ours\n").Path); !errors.Is(err, ErrEdited) {
		t.Errorf("at the swap: got %v", err)
	}
	wantAlone(t, file.Path, "theirs\n")
}

func TestFullOrReadOnlyDiskAndMountPoint(t *testing.T) {
	dir := pgtest.Folder(t).Path + "/etc"
	pgtest.Must(t, errors.Join(os.Mkdir(dir, 0o755), unix.Mount("tmpfs", dir, "tmpfs", 0, "size=4k")))
	pgtest.Must(t, os.WriteFile(dir+"/fstab", []byte("old\n"), 0o644))
	file, err := Read(dir + "/fstab")
	pgtest.Must(t, err)
	if err := file.Replace("new\n"); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("on a full disk: %v", err)
	}
	wantAlone(t, file.Path, "old\n")

	wantObstacle := func(want string) {
		cause, next := file.Obstacle()
		if !strings.Contains(cause, want) || next == "" {
			t.Errorf("got %q, %q; want %q", cause, next, want)
		}
	}
	pgtest.Must(t, unix.Mount(file.Path, file.Path, "", unix.MS_BIND, ""))
	wantObstacle("mount point")
	pgtest.Must(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	wantObstacle("read-only")
}

func TestReadRefusesWhatIsNoFstab(t *testing.T) {
	huge, fifo := written(t, "").Path, filepath.Join(t.TempDir(), "fifo")
	pgtest.Must(t, errors.Join(os.Truncate(huge, 16<<20), unix.Mkfifo(fifo, 0o600)))
	_, err := Read(huge)
	pgtest.Must(t, errors.Join(err, os.Truncate(huge, 16<<20+1)))
	for path, want := range map[string]string{huge: "16 MiB", fifo: "not a regular file", filepath.Dir(fifo): "not a regular file"} {
		_, err := Read(path)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
