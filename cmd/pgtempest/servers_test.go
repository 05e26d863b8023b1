package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

func TestACommandThatChangesNeverGuessesAmongServers(t *testing.T) {
	stockHost(t)
	meant := stockCluster(t, 5433)
	run := func(line string, env ...string) pgtest.Result {
		cmd := exec.Command(pgtest.Program(t), append(strings.Fields(line), "--fstab", meant.Fstab, "--state-dir", meant.StateDir)...)
		cmd.Env = append([]string{"HOME=" + meant.Folder.Path, "PATH=" + os.Getenv("PATH")}, env...)
		return pgtest.Finish(t, cmd)
	}
	wantResult(t, run("setup --yes --no-service --size 16M"), 0, "Done")
	other := stockCluster(t, 5432)

	pgtest.Must(t, os.WriteFile(meant.DataDir()+"/pg_hba.conf", []byte("local all all scram-sha-256\n"), 0o600))
	meant.Run("pg_ctl", "reload", "-D", meant.DataDir())
	for _, line := range []string{"setup --yes", "setup --dry-run", "undo", "fix temp-on-disk --yes"} {
		wantResult(t, run(line), exitUsage, `-p 5432 +for `+other.DataDir()+` \(running\)`, `-p 5433 +for `+meant.DataDir()+` \(running\)`)
	}
	meant.Stop(syscall.SIGINT)
	wantResult(t, run("undo --yes"), exitFailed, meant.DataDir()+" is stopped")
	wantResult(t, run("setup --yes"), exitUsage, `-p 5433 +for `+meant.DataDir()+` \(stopped\)`)
	wantResult(t, run("setup --dry-run --no-service -p 5432", "PGPORT=5433"), 0, other.Home)

	// No flag could name a stopped server at the address of a running one.
	pgtest.Must(t, os.WriteFile(meant.DataDir()+"/postmaster.opts", []byte(`postgres "-p" "5432" "-k" "/run/postgresql"`), 0o600))
	wantResult(t, run("setup --dry-run --no-service"), 0, other.Home)

	// With one port, only the socket's directory tells them apart.
	meant.Port = 5432
	pgtest.Must(t, os.WriteFile(meant.DataDir()+"/pg_hba.conf", []byte("local all all trust\n"), 0o600))
	meant.Up()
	wantResult(t, run("setup --yes -p 5432"), exitUsage, `-h `+meant.Home+` -p 5432 +for `+meant.DataDir(), `-h /var/run/postgresql -p 5432`)
}

func TestAServerInAContainerIsNotTakenForOneOfTheHost(t *testing.T) {
	stockHost(t)
	meant, contained := stockCluster(t, 5432), pgtest.Start(t)
	contained.Stop(syscall.SIGINT)
	contained.Wrapper = []string{"/usr/bin/unshare", "--mount", "sh", "-c", `mount -t tmpfs tmpfs /run/postgresql && exec "$@"`, "sh",
		"setpriv", fmt.Sprint("--reuid=", contained.UID), fmt.Sprint("--regid=", contained.GID), "--clear-groups", "--pdeathsig=QUIT"}
	contained.Up("unix_socket_directories=/var/run/postgresql," + contained.Home)
	cmd := exec.Command(pgtest.Program(t), "setup", "--dry-run", "--no-service", "--fstab", meant.Fstab, "--state-dir", meant.StateDir)
	cmd.Env = []string{"HOME=" + meant.Folder.Path}
	wantResult(t, pgtest.Finish(t, cmd), 0, meant.Home)
}

func TestAnAbstractSocketIsFoundAsPsqlFindsIt(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	if pgtest.Value[int](c.Admin(), "select current_setting('server_version_num')::int") < 140000 {
		t.Skip("PostgreSQL 14 brought them")
	}
	c.Stop(syscall.SIGINT)
	c.Up("unix_socket_directories=" + c.Home + ",@" + c.Home)
	pgtest.Must(t, os.WriteFile(c.DataDir()+"/pg_hba.conf", []byte("local all all peer\n"), 0o600))
	c.Run("pg_ctl", "reload", "-D", c.DataDir())
	cmd := c.Pgtempest("setup", "--dry-run", "--no-service", "-h", "@"+c.Home)
	cmd.Env = append(cmd.Env, "PGUSER=")
	wantResult(t, pgtest.Finish(t, cmd), 0, "CREATE TABLESPACE")
}

func TestFixMayTakeTheSlotThatWatchingLeavesFree(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "max_connections = 6", "superuser_reserved_connections = 3")
	holder, waiter := c.App(), c.App()
	holder.Exec("CREATE TEMP TABLE t ()")
	admin := c.Admin()
	admin.Exec("BEGIN", "LOCK pg_depend")
	waiter.Background("CREATE TEMP TABLE t (note text)")
	c.Admin()
	c.Admin()
	pgtest.Eventually(t, func() error {
		result := pgtest.Finish(t, c.Pgtempest("fix", "blocked-sessions", "--yes", "--pid", fmt.Sprint(admin.PID)))
		if result.Code != 0 || !strings.Contains(result.Stderr, "is gone") {
			t.Logf("%+v", result)
			return errors.New("the session was not ended")
		}
		return nil
	})
}

func TestTheConsoleOffersBothServersOfOnePort(t *testing.T) {
	choices := connect.Choices{GuessedDatabase: true}
	for _, at := range []string{"host=/tmp dbname=erp", "host=/tmp dbname=crm", "host=/var/run/postgresql dbname=erp"} {
		choices.All = append(choices.All, connect.Choice{Config: pgtest.Parse(t, at+" port=5432")})
	}
	if offered := consoleChoices(choices); len(offered) != 2 || offered[0].Label == offered[1].Label {
		t.Errorf("it offers %v", offered)
	}
}

func TestDoctorNamesALockTableThatLetsNobodyIn(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off", "max_locks_per_transaction = 10")
	c.Admin().Exec("DO $$ BEGIN FOR n IN 1..1000000 LOOP PERFORM pg_advisory_lock(n); END LOOP; EXCEPTION WHEN out_of_memory THEN END $$")
	wantResult(t, pgtest.Finish(t, c.Pgtempest("doctor")), 0, "The lock table is full")
	wantResult(t, pgtest.Finish(t, c.Pgtempest("setup", "--dry-run")), exitFailed, "lock table is full.*end the session")
}

func TestTheConsoleDisconnectsBeforeItIsSuspended(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	admin, term := c.Admin(), console(t, c)
	standing := func() int32 {
		return pgtest.Value[int32](admin, "select coalesce(max(pid), 0) from pg_stat_activity where application_name = 'pgtempest activity'")
	}
	term.Await("primary")
	before := standing()
	term.Press("\x1a") // with no shell to resume it, it goes on at once
	pgtest.Until(t, "a new connection", func() bool { return !slices.Contains([]int32{0, before}, standing()) })
}
