package report

import (
	"os"
	"os/user"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestOnlyTheOperatorCanReadAReport(t *testing.T) {
	for _, sudoUID := range []string{"", "1234"} {
		t.Setenv("SUDO_UID", sudoUID)
		t.Setenv("SUDO_GID", sudoUID)
		uid, gid := os.Geteuid(), os.Getegid()
		if uid == 0 && sudoUID != "" {
			uid, gid = 1234, 1234
		}
		dir := t.TempDir()
		pgtest.Must(t, os.WriteFile(dir+"/old.html", nil, 0o644))
		for _, path := range []string{dir + "/new.txt", dir + "/old.html"} {
			pgtest.Must(t, Document{title: "A report"}.Save(path))
			var file syscall.Stat_t
			pgtest.Must(t, syscall.Stat(path, &file))
			if file.Mode&0o7777 != 0o600 || int(file.Uid) != uid || int(file.Gid) != gid || file.Size == 0 {
				t.Errorf("with SUDO_UID=%s, %s has mode %o, owner %d:%d and %d bytes", sudoUID, path, file.Mode, file.Uid, file.Gid, file.Size)
			}
		}
	}
}

func TestATildeIsTheOperatorsHome(t *testing.T) {
	daemon, err := user.Lookup("daemon")
	pgtest.Must(t, err)
	want := t.TempDir()
	t.Setenv("HOME", want)
	t.Setenv("SUDO_UID", daemon.Uid)
	if os.Geteuid() == 0 {
		want = daemon.HomeDir
	}
	if got, err := Path("~/night.html"); got != filepath.Join(want, "night.html") {
		t.Errorf("got %s, %v; want it in %s", got, err, want)
	}
}
