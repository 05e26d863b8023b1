package remedy_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// onSmallDisk starts a server whose data is on a disk of its own.
func onSmallDisk(t *testing.T) (r *rig, disk string) {
	r = start(t, pgtest.LittleWAL, "autovacuum = off")
	return r, r.MoveToSmallDisk(128, 4096)
}

func rowsOf(bytes int64) string {
	return fmt.Sprintf("SELECT repeat('x', 1000) note FROM generate_series(1, %d)", 7*bytes/8192)
}

func TestTempTablesThatFillTheDataDiskAreBlamedAndOtherDataIsNot(t *testing.T) {
	r, disk := onSmallDisk(t)
	bystander, hog := r.App(), r.App()
	bystander.Exec("CREATE TEMP TABLE few AS "+rowsOf(100*units.KiB), "CREATE TEMP TABLE keyed (id text PRIMARY KEY)")
	hog.Exec("CREATE TABLE ledger AS " + rowsOf(pgtest.RoomUpTo(t, disk, 0.97)))
	if pgtest.RoomUpTo(t, disk, diagnose.FillCritical) > 0 {
		t.Fatal("the disk is not nearly full")
	}
	pgtest.Must(t, lacks(r.look(), diagnose.DiskFilling))

	r.sql("DROP TABLE ledger", "CHECKPOINT")
	hog.Exec("CREATE TEMP TABLE hog AS " + rowsOf(pgtest.RoomUpTo(t, disk, 0.96)))
	s := r.finds(diagnose.DiskFilling, "critical", fmt.Sprintf("Disk %s is 96%% full: role erp_app ", disk),
		fmt.Sprint("fix disk-filling --pid ", hog.PID), "No setting limits temp tables")
	f, _ := findingIn(s, diagnose.DiskFilling)
	if strings.Contains(f.Remedy.String(), "temp_file_limit") || !strings.Contains(f.Cost, "WAL") {
		t.Errorf("the advice is wrong: %+v", f)
	}
	_, err := remedy.Plan(t.Context(), r.target, s, diagnose.DiskFilling, remedy.Options{})
	wantRefusal(t, err, "--pid")
	r.fix(s, diagnose.DiskFilling, remedy.Options{PID: hog.PID})
	if r.alive(hog.PID) || !r.alive(bystander.PID) {
		t.Error("the wrong session was ended")
	}
	r.clears(diagnose.DiskFilling)

	hoarder := r.App()
	var stat unix.Statfs_t
	pgtest.Must(t, unix.Statfs(disk, &stat))
	hoarder.Exec(fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE format('CREATE TEMP TABLE t%%s ()', i); END LOOP; END $$`,
		stat.Ffree-stat.Files/10))
	r.finds(diagnose.DiskFilling, "warning", "has used 90% of its inodes: role erp_app", fmt.Sprint("--pid ", hoarder.PID))
}

func TestOnlyARiseOfTempFilesIsAWarningBeforeTheDiskIsFull(t *testing.T) {
	r, _ := onSmallDisk(t)
	session := r.App()
	session.Exec("CREATE TABLE ledger (note text)", "CREATE TEMP TABLE hog AS "+rowsOf(14*units.MiB))
	for _, table := range []string{"ledger", "hog"} {
		m := r.watch(pgtest.Database)
		pgtest.Eventually(t, func() error {
			session.Exec("INSERT INTO " + table + " " + rowsOf(64*units.KiB))
			s := <-m.Snapshots()
			if table == "hog" {
				return shows(s, diagnose.DiskFilling, "full in about", fmt.Sprint("pid ", session.PID), "it grows by")
			}
			disks := s.Disks.Value
			if len(disks) == 0 || disks[0].Bytes.Burst || disks[0].Bytes.FullIn == 0 || disks[0].Bytes.FullIn > 10*time.Minute {
				return fmt.Errorf("no steady rise: %+v", disks)
			}
			pgtest.Must(t, lacks(s, diagnose.DiskFilling))
			return nil
		})
		m.Close()
	}
}

func TestSpillsFillADiskOfTheirOwnAndOutliveACrash(t *testing.T) {
	r := start(t, "work_mem = 64kB")
	if ask[bool](r, "select current_setting('server_version_num')::int >= 140000") {
		r.sql("ALTER SYSTEM SET remove_temp_files_after_crash = off", "SELECT pg_reload_conf()")
	}
	disk := r.SmallDisk("scratch", 16, 256)
	r.Run("/bin/rm", "-rf", r.DataDir()+"/base/pgsql_tmp")
	r.Run("/bin/ln", "-s", disk, r.DataDir()+"/base/pgsql_tmp")
	r.App().Exec("CREATE TEMP TABLE elsewhere AS " + rowsOf(20*units.MiB))
	hog := r.App()
	hog.Exec(fmt.Sprintf("DECLARE report CURSOR WITH HOLD FOR SELECT repeat('x', 1000) || g FROM generate_series(1, %d) g",
		pgtest.RoomUpTo(t, disk, 0.87)/1016))
	s := r.finds(diagnose.DiskFilling, "warning", "Disk "+disk+" is 8", fmt.Sprintf("full: pid %d", hog.PID), "temp tables take 0 B",
		"temp_file_limit")
	pgtest.Must(t, lacks(s, diagnose.OrphanedTempTables))

	pgtest.Must(t, unix.Kill(int(hog.PID), unix.SIGKILL))
	pgtest.Eventually(t, func() error {
		s := r.look()
		return errors.Join(shows(s, diagnose.DiskFilling, "sessions that have ended left 1"),
			shows(s, diagnose.OrphanedTempTables, "spills", "restart"))
	})
}

func TestABurstOnARAMDiskIsNotForecastHopefully(t *testing.T) {
	r := start(t)
	r.MountByHand("by_hand", "32m")
	m := r.watch(pgtest.Database)
	defer m.Close()
	await := func(holds func(pgstat.RAMDisk) bool) (s pgstat.Snapshot) {
		pgtest.Until(t, "the RAM disk shows it", func() bool {
			s = <-m.Snapshots()
			return len(s.RAMDisks.Value) == 1 && holds(s.RAMDisks.Value[0])
		})
		return s
	}
	await(func(d pgstat.RAMDisk) bool { return d.Growth.Known })
	session := r.Admin()
	session.Exec("CREATE TEMP TABLE small AS " + rowsOf(2*units.MiB))
	pgtest.Must(t, lacks(await(func(d pgstat.RAMDisk) bool { return d.UsedBytes >= 2*units.MiB }), diagnose.RAMDiskFilling))

	session.Exec("CREATE TEMP TABLE large AS " + rowsOf(25*units.MiB))
	s := await(func(d pgstat.RAMDisk) bool { return d.UsedBytes >= 27*units.MiB })
	d := s.RAMDisks.Value[0]
	seconds := max(1, float64(d.SizeBytes-d.UsedBytes)/d.Growth.PerSecond)
	if d.FullIn == 0 || d.FullIn.Seconds() > seconds {
		t.Errorf("the growth and the forecast disagree: %+v", d)
	}
	pgtest.Must(t, shows(s, diagnose.RAMDiskFilling, "critical", "full in about"))
}

func TestSmallOldTablesMissTheRAMDiskAndSequencesDoNot(t *testing.T) {
	r := start(t)
	r.sql("CREATE ROLE empty LOGIN", "CREATE ROLE paged LOGIN")
	r.App().Exec("CREATE TEMP SEQUENCE alone")
	r.Connect(pgtest.Database, "empty").Exec("CREATE TEMP TABLE a (id int)", "CREATE TEMP TABLE b (id int)")
	r.Connect(pgtest.Database, "paged").Exec("CREATE TEMP TABLE a AS SELECT 1 id")
	spec := small
	spec.Roles = []string{pgtest.App, "empty", "paged"}
	r.setup(spec)
	r.App().Exec("CREATE TEMP TABLE numbered (id serial)")
	s := r.finds(diagnose.RoleOnDisk, "info", "empty in erp: old connections; 2 files (0 B)",
		"paged in erp: old connections; 1 file (8 KiB)")
	if misses := diagnose.Misses(diagnose.About(&s, "")); len(misses) != 2 {
		t.Errorf("a sequence is taken for a miss: %+v", misses)
	}
}
