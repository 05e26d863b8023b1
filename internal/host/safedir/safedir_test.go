package safedir_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestOnlyRootsSymlinksAreFollowed(t *testing.T) {
	pgtest.NeedRoot(t)
	top := pgtest.Folder(t).Path
	for _, dir := range []string{"/target", "/roots", "/theirs/roots", "/open", "/sticky"} {
		pgtest.Must(t, errors.Join(os.MkdirAll(top+dir, 0o755), os.Symlink(top+"/target", top+dir+"/link")))
	}
	pgtest.Must(t, errors.Join(
		os.Chown(top+"/theirs", 12, 12), unix.Chmod(top+"/open", 0o777), unix.Chmod(top+"/sticky", 0o1777),
		os.Symlink("../target", top+"/sticky/planted"), os.Lchown(top+"/sticky/planted", 12, 12),
		os.Symlink("../open/link", top+"/roots/onward"), os.Symlink("loop", top+"/loop")))
	for path, want := range map[string]error{
		"/roots/link": nil, "/sticky/link": nil, "/loop": unix.ELOOP,
		"/theirs/roots/link": safedir.ErrSymlink, "/open/link": safedir.ErrSymlink,
		"/sticky/planted": safedir.ErrSymlink, "/roots/onward": safedir.ErrSymlink,
	} {
		resolved, existing, err := safedir.Resolve(top + path + "/new")
		if !errors.Is(err, want) || err == nil && (resolved != top+"/target/new" || existing != top+"/target") {
			t.Errorf("%s: got %q, %q, %v; want %v", path, resolved, existing, err, want)
		}
	}
}

func tmpfsOn(t *testing.T, path string) safedir.Tmpfs {
	dir, err := safedir.Open(path)
	pgtest.Must(t, err)
	defer dir.Close()
	found, err := dir.Tmpfs()
	pgtest.Must(t, err)
	if err := dir.Mount(); !errors.Is(err, unix.EBUSY) {
		t.Errorf("a second mount: %v", err)
	}
	return found
}

func TestMountRemountUnmount(t *testing.T) {
	top := pgtest.Folder(t).Path
	path, view := top+"/a/ram", top+"/view"
	small, large := safedir.Limits{Size: 1 << 20, Inodes: 100}, safedir.Limits{Size: 3 << 20, Inodes: 300}
	dir, err := safedir.MakeAll(path)
	pgtest.Must(t, err)
	defer dir.Close()
	if err := safedir.Remount(path, large); !errors.Is(err, safedir.ErrNoTmpfs) {
		t.Errorf("remounting a plain directory: %v", err)
	}
	pgtest.Must(t, errors.Join(dir.Mount(small.String()), os.WriteFile(path+"/file", make([]byte, 512<<10), 0o600)))
	got := tmpfsOn(t, path)
	if got != (safedir.Tmpfs{Limits: small, Used: safedir.Limits{Size: 512 << 10, Inodes: 2}, HasFlags: true}) {
		t.Errorf("got %+v", got)
	}
	for _, limits := range []safedir.Limits{{Size: 4096, Inodes: 100}, {Inodes: 100}} {
		if safedir.Remount(path, limits) == nil {
			t.Errorf("%v was accepted", limits)
		}
	}

	// ProtectSystem=strict gives a service a read-only view like this one.
	pgtest.Must(t, errors.Join(os.Mkdir(view, 0o755), unix.Mount(path, view, "", unix.MS_BIND, ""),
		unix.Mount("", view, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")))
	pgtest.Must(t, errors.Join(safedir.Remount(view, large), os.WriteFile(path+"/file", make([]byte, 2<<20), 0o600)))
	got = tmpfsOn(t, path)
	if got.Limits != large || !got.HasFlags {
		t.Errorf("after the remount: %+v", got)
	}

	pgtest.Must(t, os.Symlink(path, top+"/link"))
	if safedir.Unmount(top+"/link") == nil {
		t.Error("it unmounted through a symlink")
	}
	pgtest.Must(t, errors.Join(safedir.Unmount(path), safedir.RemoveEmpty(path), safedir.RemoveEmpty(path)))
}
