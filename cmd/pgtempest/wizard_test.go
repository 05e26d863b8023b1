package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// throughWizard accepts everything that the wizard proposes.
func throughWizard(term *pgtest.Terminal) {
	term.Await("1 Overview")
	term.Press("6")
	term.Await("Ready. Press Enter")
	term.Press(pgtest.Enter)
	term.Await("What should move", pgtest.App)
	term.Press(pgtest.Enter)
	term.Await("Type yes")
	term.Press("yes", pgtest.Enter)
}

// startProtected stands in for the service, which the wizard cannot install without systemd.
func startProtected(t *testing.T) *pgtest.Cluster {
	c := pgtest.Start(t)
	marker, err := protection.Mark(state.Dir(c.StateDir), protection.EveryServer)
	pgtest.Must(t, err)
	t.Cleanup(marker.Close)
	pgtest.Must(t, marker.Renew(time.Hour))
	return c
}

func TestTheWizardMovesTablesToRAMAndBack(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	pooled := c.App()
	pooled.Exec("CREATE TEMP TABLE old AS SELECT 1 id", "SELECT * FROM old")
	started := pgtest.Value[string](pooled, "select pg_postmaster_start_time()::text")

	term := console(t, c)
	term.Await("on disk         1", "None: temp tables are on disk", "pg_class")
	term.Press("6")
	term.Await("Ready. Press Enter")
	term.Press(pgtest.Enter)
	term.Await("What should move", pgtest.App, "emp tables take 8 KiB now")
	term.Press(pgtest.UpArrow, pgtest.UpArrow, pgtest.UpArrow, pgtest.CtrlU, "48", pgtest.Enter)
	term.Await("write 48M or 48G")
	term.Press(" mb", pgtest.Enter)
	term.Await("Mount a RAM disk of 48 MiB", "Type yes")
	term.Resize(200, 400)
	term.Await("CREATE TABLESPACE temp_ram", "+tmpfs", "mount -t tmpfs", "GRANT CREATE ON TABLESPACE temp_ram TO PUBLIC", "pg_reload_conf")
	term.Resize(80, 24)
	fstab, _ := os.ReadFile(c.Fstab)
	if string(fstab) != pgtest.Fstab || len(ramDisksIn(t, c.Home)) != 0 {
		t.Fatal("something changed before the yes")
	}
	term.Press("yes", pgtest.Enter)
	term.Await("Done: a temp table of erp_app")
	term.Press(pgtest.Enter)
	term.Await("0% in RAM", fmt.Sprint(pooled.PID), "they move when it reconnects")

	pooled.Close()
	fresh := c.App()
	fresh.Exec("CREATE TEMP TABLE new AS SELECT 1 id")
	var disk syscall.Statfs_t
	pgtest.Must(t, syscall.Statfs(c.DataDir()+"/"+pgtest.Value[string](fresh, "select pg_relation_filepath('new')"), &disk))
	if size := int64(disk.Blocks) * disk.Bsize; size != 48<<20 {
		t.Errorf("the table is on a file system of %d bytes", size)
	}
	term.Await("100% in RAM", "no temp table is on disk")
	term.Press(pgtest.Enter)
	term.Await("RAM disk", "cannot tell", "work before the change")
	term.Press(pgtest.Escape)
	term.Await("● Migration")
	if now := pgtest.Value[string](fresh, "select pg_postmaster_start_time()::text"); now != started {
		t.Error("the server was restarted")
	}

	fresh.Close()
	term.Press("u")
	term.Await("Type yes")
	term.Press("y", pgtest.Enter)
	term.Await("✓ Done")
	fstab, _ = os.ReadFile(c.Fstab)
	if string(fstab) != pgtest.Fstab || len(ramDisksIn(t, c.Home)) != 0 {
		t.Errorf("undo left a mount, or this fstab:\n%s", fstab)
	}
}

func TestTheWizardAddsSeveralDatabasesAndTakesOneOut(t *testing.T) {
	t.Parallel()
	c := startProtected(t)
	admin := c.Admin()
	admin.Exec("CREATE DATABASE crm", `CREATE DATABASE "Склад"`)
	if result := pgtest.Finish(t, c.Pgtempest("setup", "--yes", "--size", "8M")); result.Code != 0 {
		t.Fatalf("%+v", result)
	}
	// sizeOf is the size of a database's RAM disk, or zero if it has none.
	sizeOf := func(database string) int64 {
		oid := pgtest.Value[string](admin, "select oid::text from pg_database where datname = '"+database+"'")
		for _, mount := range ramDisksIn(t, c.Home) {
			if filepath.Base(mount.Mountpoint) == oid {
				var disk syscall.Statfs_t
				pgtest.Must(t, syscall.Statfs(mount.Mountpoint, &disk))
				return int64(disk.Blocks) * disk.Bsize
			}
		}
		return 0
	}
	pgtest.Must(t, os.WriteFile(c.Fstab, []byte(pgtest.Fstab), 0o644))
	term := console(t, c)
	term.Await("of 8 MiB", "The setup needs repair")
	term.Press("6e")
	term.Await("What should move", "8 MiB")
	term.Press(" /crm", pgtest.Enter, " /", pgtest.CtrlU, "склад", pgtest.Enter, " ")
	term.Await("[x] Склад", "3 of 4 ticked")
	term.Press(pgtest.Enter, pgtest.Enter)
	term.Await("Type yes")
	term.Press("yes", pgtest.Enter)
	term.Await("✓ Done", "No findings")
	erp, crm, store := sizeOf("erp"), sizeOf("crm"), sizeOf("Склад")
	if erp != 8<<20 || crm < 64<<20 || store < 64<<20 {
		t.Fatalf("the sizes are %d, %d and %d", erp, crm, store)
	}

	term.Press(pgtest.Enter, "e")
	term.Await("What should move")
	term.Press(" /crm", pgtest.Enter)
	term.Await("in RAM, ", "u take out")
	term.Press("u")
	term.Await("Type yes")
	term.Press("yes", pgtest.Enter)
	term.Await("✓ Done")
	erp, crm, store = sizeOf("erp"), sizeOf("crm"), sizeOf("Склад")
	if erp != 8<<20 || crm != 0 || store == 0 {
		t.Errorf("the sizes are %d, %d and %d", erp, crm, store)
	}
	term.Press(pgtest.Enter)
	term.Await("● Migration", "No findings")
}

func TestTheWizardStopsForStandbysAndShowsWhatSlipsPastTheGuard(t *testing.T) {
	t.Parallel()
	c := startProtected(t)
	app := c.App()
	c.Admin().Exec("SELECT pg_create_physical_replication_slot('offline_standby')")
	term := console(t, c)
	term.Await("1 Overview")
	term.Press("6")
	term.Await("Ready. Press Enter", "offline_standby")
	term.Press(pgtest.Enter)
	term.Await("What should move")
	term.Press(pgtest.Enter)
	term.Await("Prepare the standbys", "offline_standby", "pgtempest setup")
	term.Press("yes", pgtest.Enter) // only S confirms the standbys
	term.Await("● Choose")
	term.Press(pgtest.Enter)
	term.Await("Prepare the standbys")
	term.Press("S")
	term.Await("Type yes")
	term.Press("yes", pgtest.Enter)
	term.Await("Done: a temp table of erp_app", "base backup")

	c.Admin().Exec("CREATE DATABASE crm")
	term.Press(pgtest.Enter, "e")
	term.Await("What should move", "Service")
	term.Press(" /crm", pgtest.Enter, " ", pgtest.Enter, pgtest.Enter)
	term.Await("Prepare the standbys", "crm=")
	term.Press("S")
	term.Await("Type yes", "database crm")
	term.Press("no", pgtest.Enter)

	app.Exec("EXPLAIN ANALYZE CREATE TABLE ledger TABLESPACE temp_ram AS SELECT 1 id")
	term.Press("5")
	term.Await("permanent-in-ram, critical", "public.ledger")
}

func TestAFindingIsFixedFromItsPane(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	result := pgtest.Finish(t, c.Pgtempest("setup", "--yes", "--size", "8M", "--role", pgtest.App))
	if result.Code != 0 {
		t.Fatalf("%+v", result)
	}
	app := c.App()
	app.Exec("CREATE TEMP TABLE hog (note text)")
	if app.Try("INSERT INTO hog SELECT repeat('x', 1000) FROM generate_series(1, 20000)") == nil {
		t.Fatal("the RAM disk did not fill")
	}
	term := console(t, c)
	term.Await("full now", " ! RAM disk")
	term.Press("5")
	term.Await("ram-disk-filling, critical")
	term.Press("f")
	term.Await("16 MiB", "Type yes")
	term.Press("yes", pgtest.Enter)
	term.Await("✓ Done")
	app.Exec("INSERT INTO hog VALUES ('room again')")
	term.Press("1")
	term.Await("of 16 MiB")
}

func TestADroppedConnectionDoesNotStopAChange(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.App().Exec("CREATE TEMP TABLE old (id int)")
	// This lock makes the setup wait while the connection is cut.
	blocker := c.Connect("postgres", pgtest.Superuser)
	blocker.Exec("BEGIN", "LOCK pg_tablespace IN SHARE MODE")
	term := console(t, c)
	throughWizard(term)
	term.Await("▸ Create the tablespace")
	term.HangUp()
	blocker.Exec("COMMIT")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit %d", code)
	}
	again := pgtest.Finish(t, c.Pgtempest("setup", "--yes", "--json"))
	if !strings.Contains(again.Stdout, `"changed": false`) {
		t.Errorf("the setup was not finished: %+v", again)
	}
}
