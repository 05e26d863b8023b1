package ramdisk_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestSlotsAndArchivingStopThePlan(t *testing.T) {
	r := start(t, "wal_level = logical", "archive_mode = on", "archive_command = 'true'")
	r.sql("select pg_create_physical_replication_slot('offline')", "select pg_create_logical_replication_slot('logical', 'pgoutput')")
	refusal := r.refusesSetup(ramdisk.Spec{Size: 16 * mib}, "--standbys-ready",
		"pgtempest setup --location "+r.location()+" --name temp_ram --size erp=16M", "install -d")
	survey, err := ramdisk.TakeSurvey(t.Context(), r.target, "")
	pgtest.Must(t, err)
	last := survey.Checks[len(survey.Checks)-1]
	if !refusal.Standbys || !strings.HasSuffix(last.Detail, ": replication slot offline (inactive), the WAL archive") {
		t.Errorf("lifted by StandbysReady: %t; the survey says: %+v", refusal.Standbys, last)
	}
	r.wantPristine()
	r.setup(ramdisk.Spec{StandbysReady: true})
	r.setup(ramdisk.Spec{Size: 8 * mib}) // nothing new is replayed
	undone := r.undo()
	wantText(t, warnings(undone), "each standby first", "slot offline")
	wantText(t, strings.Join(undone.Afterwards, "\n"), "still needs "+r.location())
}

// standby starts a streaming standby of r, under a wrapper if there is one.
func (r *rig) standby(wrapper func(*rig) []string) *rig {
	standby := rigOn(r.t, pgtest.Empty(r.t, r.BinDir))
	r.Run("pg_basebackup", "--no-sync", "--checkpoint=fast", "-R", "-d", "application_name=db2", "-D", standby.DataDir())
	if wrapper != nil {
		standby.Wrapper = wrapper(standby)
	}
	standby.Up("cluster_name=db2")
	pgtest.Until(r.t, "the standby streams", func() bool {
		return ask[bool](r, "select exists (select from pg_stat_replication where state = 'streaming')")
	})
	return standby
}

func (r *rig) catchUpWith(primary *rig) {
	lsn := ask[string](primary, "select pg_current_wal_lsn()::text")
	pgtest.Until(r.t, "the standby has caught up", func() bool { return ask[bool](r, "select pg_last_wal_replay_lsn() >= '"+lsn+"'") })
}

// ownNamespace wraps a server in a mount namespace that a script has prepared.
func (r *rig) ownNamespace(script string) []string {
	return []string{"/usr/bin/unshare", "--mount", "/bin/sh", "-ec", script + `; exec "$@"`, "sh",
		"setpriv", fmt.Sprint("--reuid=", r.UID), fmt.Sprint("--regid=", r.GID), "--clear-groups", "--pdeathsig=QUIT"}
}

// inside carries out an order in the server's mount namespace.
func (r *rig) inside(o order) {
	r.t.Helper()
	r.standInForService()
	o.Target, o.After = r.target, 1000
	if output, err := child(r.t, o, "nsenter", "--mount", fmt.Sprint("--target=", r.PID())).CombinedOutput(); err != nil {
		r.t.Fatalf("%v: %s", err, output)
	}
}

func TestStandbyThroughPromotion(t *testing.T) {
	pgtest.NeedRoot(t)
	for _, when := range []string{"prepared before", "prepared after", "promoted early", "undone"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			primary := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t)))
			standby, spec := primary.standbyWithOwnVolume()
			refusal := primary.refusesSetup(spec, "standby db2")
			standby.refusesSetup(ramdisk.Spec{}, "same --location")
			standby.refusesSetup(spec, "mount namespace of its own", "nsenter")

			if when == "prepared after" {
				leastCommand := refusal.Commands[len(refusal.Commands)-1]
				pgtest.Must(t, exec.Command("nsenter", "--mount", fmt.Sprint("--target=", standby.PID()), "sh", "-c", leastCommand).Run())
			} else {
				standby.inside(order{Spec: spec})
			}
			if when != "promoted early" {
				spec.StandbysReady = true
				primary.setup(spec)
				primary.wantSetUp()
				standby.catchUpWith(primary)
				if when == "prepared after" {
					standby.wantDrift("warning", "temp tables of database erp go to disk")
				}
				standby.inside(order{})
				standby.wantDrift("none")
				wantText(t, standby.fstab(), spec.Location, "size=16M")
			}
			if when == "undone" {
				primary.undo()
				standby.catchUpWith(primary)
				standby.inside(order{Undo: true})
				standby.Stop(sandbox.Immediate)
				standby.Up()
				standby.catchUpWith(primary)
				standby.wantPristine()
				return
			}

			primary.Stop(sandbox.Immediate)
			standby.sql("select pg_promote()")
			if when == "promoted early" {
				standby.inside(order{})
			}
			standby.wantInRAM(pgtest.Database, pgtest.App, true)
			wantText(t, fmt.Sprint(standby.Admin().Try("CREATE TABLE t (id int) TABLESPACE temp_ram")), "would be lost")
			standby.inside(order{Undo: true})
			standby.wantPristine()
		})
	}
}

func TestStandbyThatWouldShareTheLocationIsRefused(t *testing.T) {
	t.Parallel()
	primary := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t)))
	standby := primary.standby(nil)
	spec := ramdisk.Spec{Location: primary.location(), StandbysReady: true}
	if primary.refusesSetup(spec, standby.DataDir(), "same host").Standbys {
		t.Error("it claims that StandbysReady would lift it")
	}
	standby.refusesSetup(spec, primary.DataDir(), "same host")
	primary.wantPristine()
}

// Replay of DROP TABLESPACE cancels every transaction on a standby whose
// directories it cannot remove, be it for a mount or for a spill.
func TestUndoOnTheStandbyFirstCancelsNothing(t *testing.T) {
	pgtest.NeedRoot(t)
	for _, first := range []string{"standby", "primary"} {
		t.Run(first, func(t *testing.T) {
			t.Parallel()
			primary := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t), "max_standby_streaming_delay = 0"))
			standby, spec := primary.standbyWithOwnVolume()
			standby.inside(order{Spec: spec})
			spec.StandbysReady = true
			primary.setup(spec)
			standby.catchUpWith(primary)
			report := standby.App()
			if first == "standby" {
				report.Exec("BEGIN", "SET LOCAL work_mem = '64kB'", "DECLARE c CURSOR FOR SELECT g FROM generate_series(1, 50000) g ORDER BY -g",
					"FETCH c")
				output, _ := child(t, order{Target: standby.impatient().target, Undo: true, After: 1000}, "nsenter", "--mount",
					fmt.Sprint("--target=", standby.PID())).CombinedOutput()
				wantText(t, string(output), fmt.Sprint("pid ", report.PID))
				report.Exec("COMMIT")
				standby.inside(order{Undo: true})
			}
			report.Exec("BEGIN", "SELECT 1")
			plan := primary.undo()
			standby.catchUpWith(primary)
			if err := report.Try("SELECT 1"); (err == nil) != (first == "standby") {
				t.Errorf("the standby's transaction got: %v", err)
			}
			wantText(t, warnings(plan), "standby db2", "first", "cancel")
		})
	}
}

// standbyWithOwnVolume starts a standby that has the spec's location to itself, as on another host.
func (r *rig) standbyWithOwnVolume() (*rig, ramdisk.Spec) {
	volume := r.Folder.Path + "/volume"
	pgtest.Must(r.t, os.Mkdir(volume, 0o755))
	standby := r.standby(func(s *rig) []string {
		return s.ownNamespace(fmt.Sprintf("mkdir -p %[1]s/volume; mount --bind %[1]s/volume %[2]s", s.Folder.Path, volume))
	})
	return standby, ramdisk.Spec{Databases: []string{pgtest.Database}, Location: volume + "/temp", Size: 16 * mib}
}

func TestUndoSaysHowToFreeASubscriptionsSpool(t *testing.T) {
	r := start(t, "wal_level = logical", "logical_decoding_work_mem = 64kB", "wal_retrieve_retry_interval = 100ms")
	if ask[int](r, "select current_setting('server_version_num')::int") < 150000 {
		t.Skip("a worker keeps its spool from PostgreSQL 15")
	}
	r.setup(ramdisk.Spec{})
	source := r.Connect("postgres", pgtest.Superuser)
	source.Exec("CREATE TABLE feed (id int)", "CREATE PUBLICATION feed FOR TABLE feed",
		"select pg_create_logical_replication_slot('feed', 'pgoutput')")
	r.sql("CREATE TABLE feed (id int)", "CREATE SUBSCRIPTION feed CONNECTION $$"+r.ConnString("postgres", pgtest.Superuser)+
		"$$ PUBLICATION feed WITH (create_slot = false, copy_data = false, streaming = on)")
	source.Exec("INSERT INTO feed SELECT generate_series(1, 5000)")
	pgtest.Until(t, "the rows have arrived", func() bool { return ask[bool](r, "select exists (select from feed)") })

	wantFailure(t, r.impatient().planUndo().Apply(t.Context(), nil), "ALTER SUBSCRIPTION feed DISABLE", "database erp")
	r.sql("ALTER SUBSCRIPTION feed DISABLE")
	pgtest.Until(t, "the worker has ended", func() bool { return ask[bool](r, "select pid is null from pg_stat_subscription") })
	r.sql("ALTER SUBSCRIPTION feed ENABLE")
	r.undo()
	r.wantPristine()
}

func TestRebuiltStandbyIsPreparedBySetup(t *testing.T) {
	pgtest.NeedRoot(t)
	t.Parallel()
	primary := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t)))
	standby, spec := primary.standbyWithOwnVolume()
	standby.inside(order{Spec: spec})
	spec.StandbysReady = true
	primary.setup(spec)
	standby.Stop(sandbox.Fast) // its mounts go with its namespace
	backUp := func() ([]byte, error) {
		pgtest.Must(t, os.RemoveAll(standby.DataDir()))
		return exec.Command(standby.Wrapper[0], slices.Concat(standby.Wrapper[1:], []string{primary.BinDir + "/pg_basebackup",
			"--no-sync", "--checkpoint=fast", "-R", "-d", primary.AdminString(), "-D", standby.DataDir()})...).CombinedOutput()
	}
	output, _ := backUp()
	wantText(t, string(output), spec.Location, "not empty")

	standby.Run("/usr/bin/find", standby.Folder.Path+"/volume/temp", "-mindepth", "1", "-delete")
	if output, err := backUp(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	standby.Up()
	standby.inside(order{})
	standby.sql("select pg_promote()")
	standby.wantInRAM(pgtest.Database, pgtest.App, true)
}

func TestGuardOfARelocatedStandbyNeedsSetup(t *testing.T) {
	t.Parallel()
	primary := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t)))
	primary.setup(ramdisk.Spec{})
	standby := rigOn(t, pgtest.Empty(t, primary.BinDir))
	moved := standby.Home + "/moved"
	primary.Run("pg_basebackup", "--no-sync", "--checkpoint=fast", "-R", "-T", primary.location()+"="+moved, "-D", standby.DataDir())
	standby.Up()
	standby.sql("select pg_promote()")
	const permanent = "CREATE TABLE ledger (id int) TABLESPACE temp_ram"
	standby.sql(permanent, "DROP TABLE ledger")
	standby.setup(ramdisk.Spec{Location: moved})
	wantText(t, fmt.Sprint(standby.App().Try(permanent)), "would be lost")
}
