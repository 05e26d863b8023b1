package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// stockHost makes the tests' namespace look like a packaged install, and hides the machine's own sockets.
func stockHost(t *testing.T) {
	pgtest.NeedRoot(t)
	pgtest.Program(t) // built before /tmp is covered
	for _, dir := range []string{"/run", "/tmp"} {
		pgtest.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
		t.Cleanup(func() { pgtest.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	pgtest.Must(t, os.Mkdir("/run/postgresql", 0o755))
}

// stockCluster lets in only the postgres account as a superuser, by peer authentication.
func stockCluster(t *testing.T, port int) *pgtest.Cluster {
	c := pgtest.Start(t)
	c.Stop(syscall.SIGINT)
	pgtest.Must(t, os.Chown("/run/postgresql", c.UID, c.GID))
	pgtest.Must(t, os.WriteFile(c.DataDir()+"/pg_hba.conf", []byte("local all erp_app trust\nlocal all all peer\n"), 0o600))
	c.Port = port
	c.Up("unix_socket_directories=/run/postgresql," + c.Home)
	return c
}

func TestSudoWithNoFlagsFindsTheBusyDatabase(t *testing.T) {
	stockHost(t)
	quiet, busy := stockCluster(t, 5432), stockCluster(t, 5433)
	busy.App().Exec("CREATE TEMP TABLE a AS SELECT 1 id")
	// Anybody can leave such things in /tmp; reading this one would never end.
	pgtest.Must(t, errors.Join(os.WriteFile("/tmp/.s.PGSQL.1", nil, 0o600), unix.Mkfifo("/tmp/.s.PGSQL.1.lock", 0o644)))
	bare := func(args ...string) *exec.Cmd {
		cmd := exec.Command(pgtest.Program(t), append(args, "--fstab", busy.Fstab, "--state-dir", busy.StateDir)...)
		cmd.Env = []string{"HOME=" + busy.Folder.Path}
		return cmd
	}

	term := pgtest.NewTerminal(t, bare(), 80, 24)
	term.Await("Catalog of erp", ":5433", "on disk         1", "pg_class")
	names := busy.Run("psql", "-Atc",
		"select distinct usename || ' ' || split_part(application_name, ' ', 1) from pg_stat_activity where application_name like 'pgt%'")
	if names != "postgres pgtempest\n" {
		t.Errorf("its connections are %q", names)
	}
	term.Press("d")
	term.Await("Watch another server", "port 5432")
	term.Press(pgtest.DownArrow, pgtest.Enter)
	term.Await(fmt.Sprint(":", quiet.Port), "on disk         0")

	if result := pgtest.Finish(t, bare("setup", "--yes")); result.Code != exitUsage || !strings.Contains(result.Stderr, "-p") {
		t.Errorf("it guessed a server to change: %+v", result)
	}
	if strings.Contains(busy.Log(), "authentication failed") {
		t.Error("it tried a login that failed")
	}
}

func TestWithoutRootTheWizardSaysWhatNeedsIt(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	cmd := c.Pgtempest()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.GID)}}
	term := pgtest.NewTerminal(t, cmd, 120, 40)
	term.Await("on disk         0")
	term.Press("6")
	term.Await("✗ Privileges", "sudo", "Nothing has been changed")
}
