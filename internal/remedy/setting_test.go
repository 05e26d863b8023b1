package remedy_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func (r *rig) storedSettings() string {
	admin := r.Admin()
	defer admin.Close()
	return pgtest.Value[string](admin, "select coalesce(string_agg(s::text, ' ' order by s::text), '') from pg_db_role_setting s")
}

// spills starts a report, and returns a snapshot that has caught it.
func (r *rig) spills(client storm.Client) pgstat.Snapshot {
	client.Name, client.Pause = "report", 200*time.Millisecond
	load := storm.Start(r.t.Context(), r.AppString(), client)
	r.t.Cleanup(func() { load.Stop() })
	var s pgstat.Snapshot
	pgtest.Eventually(r.t, func() error {
		s = r.lookFor(3 * time.Second)
		return shows(s, diagnose.Spilling, "report (role "+pgtest.App, "ORDER BY", "fix spilling")
	})
	return s
}

func TestSpillingIsCuredAndRevertedExactly(t *testing.T) {
	r := start(t)
	r.sql("ALTER ROLE "+pgtest.App+" IN DATABASE erp SET work_mem = 2000", "ALTER ROLE "+pgtest.App+" IN DATABASE erp SET jit = off")
	before := r.storedSettings()
	s := r.spills(storm.Client{Habit: storm.Spill, Lifetime: time.Millisecond})

	_, err := remedy.Plan(t.Context(), r.target, s, diagnose.Spilling, remedy.Options{Value: 900 * units.GiB})
	wantRefusal(t, err, "Running out of memory restarts the server")
	crowded := s
	crowded.RAMDisks.Value = []pgstat.RAMDisk{{Database: "crm", SizeBytes: s.Host.Value.MemoryBytes}}
	_, err = remedy.Plan(t.Context(), r.target, crowded, diagnose.Spilling, remedy.Options{})
	wantRefusal(t, err, "beside the RAM disks")

	r.fix(s, diagnose.Spilling, remedy.Options{})
	r.clears(diagnose.Spilling)
	plan, err := fix.PlanSetting(t.Context(), r.target, []string{pgtest.App}, pgstat.WorkMem, 100*units.MiB)
	pgtest.Must(t, err)
	pgtest.Must(t, plan.Apply(t.Context(), nil))
	r.fix(pgstat.Snapshot{}, diagnose.Spilling, remedy.Options{Revert: true})
	if after := r.storedSettings(); after != before {
		t.Errorf("the settings are %s, and were %s", after, before)
	}
	journal, err := state.Dir(r.StateDir).Tail(1)
	if err != nil || len(journal) == 0 || journal[0].Step != "revert-setting" {
		t.Errorf("the journal ends with %+v, %v", journal, err)
	}
}

// curesAndReverts repeats some statements on new connections, and wants their spills cured by that one setting.
func (r *rig) curesAndReverts(setting, evidence string, statements ...string) {
	r.t.Helper()
	before := r.storedSettings()
	habit := func(int) []string { return statements }
	r.storm(storm.Client{Name: "job", Habit: habit, Pause: 200 * time.Millisecond, Lifetime: time.Millisecond})
	var s pgstat.Snapshot
	pgtest.Eventually(r.t, func() error {
		s = r.lookFor(3 * time.Second)
		return shows(s, diagnose.Spilling, evidence, "larger "+setting+" for role "+pgtest.App, "fix spilling")
	})
	r.fix(s, diagnose.Spilling, remedy.Options{})
	if got := r.storedSettings(); got == before || !strings.Contains(got, "{"+setting+"=") {
		r.t.Errorf("the settings are %s, and were %s", got, before)
	}
	r.clears(diagnose.Spilling)
	r.fix(pgstat.Snapshot{}, diagnose.Spilling, remedy.Options{Revert: true})
	if after := r.storedSettings(); after != before {
		r.t.Errorf("the settings are %s, and were %s", after, before)
	}
}

func TestSpillsOfIndexBuildsAreCuredAndReverted(t *testing.T) {
	r := start(t)
	r.sql("CREATE TABLE lines AS SELECT md5(g::text) id FROM generate_series(1, 100000) g", "ALTER TABLE lines OWNER TO "+pgtest.App,
		"GRANT CREATE ON SCHEMA public TO "+pgtest.App, "ALTER ROLE "+pgtest.App+" IN DATABASE erp SET maintenance_work_mem = 1024")
	r.curesAndReverts(pgstat.MaintenanceWorkMem, "CREATE INDEX", "CREATE INDEX by_id ON lines (id)", "DROP INDEX by_id")
}

func TestSpillsOfLogicalDecodingAreCuredAndReverted(t *testing.T) {
	r := start(t, "wal_level = logical", "max_wal_senders = 2", "logical_decoding_work_mem = 64kB")
	// An empty publication returns no rows, which would spill for lack of work_mem.
	r.sql("ALTER ROLE "+pgtest.App+" REPLICATION", "CREATE TABLE lines (id int)", "CREATE PUBLICATION nothing",
		"SELECT pg_create_logical_replication_slot('feed', 'pgoutput')", "INSERT INTO lines SELECT generate_series(1, 100000)")
	r.curesAndReverts(pgstat.DecodingWorkMem, "slot feed",
		"SELECT FROM pg_logical_slot_peek_binary_changes('feed', NULL, NULL, 'proto_version', '1', 'publication_names', 'nothing')")
}

func TestAWalsendersSpillIsOneTransactionAndNotAllThatItHasSent(t *testing.T) {
	r := start(t, "wal_level = logical", "max_wal_senders = 2", "logical_decoding_work_mem = 64kB")
	r.sql("CREATE TABLE lines (id int)", "GRANT ALL ON lines TO PUBLIC", "CREATE PUBLICATION nothing",
		"SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
	reader := r.Command(t.Context(), "pg_recvlogical", "-d", r.AdminString(), "-S", "feed", "--start", "-f", "/dev/null",
		"-o", "proto_version=1", "-o", "publication_names=nothing")
	pgtest.Must(t, reader.Start())
	t.Cleanup(func() { _ = reader.Wait() }) // it is killed
	spills4MB := func(int) []string {
		return []string{"BEGIN", "INSERT INTO lines SELECT generate_series(1, 30000)", "SELECT pg_sleep(0.3)", "COMMIT"}
	}
	r.storm(storm.Client{Habit: spills4MB})
	tooFew := func(all pgstat.Spilling) bool { return all.BytesPerSecond()*all.Over.Seconds() < 20e6 }
	pgtest.Eventually(t, func() error {
		// A busy machine takes longer over five transactions.
		s, err := monitor.TakeWhile(t.Context(), r.config(pgtest.Database), pgstat.Thorough, 6*time.Second,
			func(s *pgstat.Snapshot) bool { return s.WatchedFor < 40*time.Second && tooFew(s.Spilling.OrZero()) })
		pgtest.Must(t, err)
		all := s.Spilling.OrZero()
		if len(all.Spillers) == 0 || tooFew(all) || all.Spillers[0].Run.Bytes > 10e6 {
			return fmt.Errorf("the spills are %+v", all)
		}
		return nil
	})
}

func TestAPoolMustReconnectForWorkMem(t *testing.T) {
	r := start(t)
	plan := r.plan(r.spills(storm.Client{Habit: storm.Spill}), diagnose.Spilling, remedy.Options{})
	pgtest.Must(t, plan.Apply(t.Context(), nil))
	if said := strings.Join(plan.Afterwards, "\n"); !strings.Contains(said, "has not reached the connections") {
		t.Error(said)
	}
	_, err := remedy.Plan(t.Context(), r.target, r.finds(diagnose.Spilling, "fix spilling"), diagnose.Spilling, remedy.Options{})
	wantRefusal(t, err, "connected before that change")
}

func TestWorkMemDoesNotCureASessionThatSetsItsOwn(t *testing.T) {
	r := start(t)
	habit := func(round int) []string { return append([]string{"SET work_mem = '1MB'"}, storm.Spill(round)...) }
	plan := r.plan(r.spills(storm.Client{Habit: habit, Lifetime: time.Millisecond}), diagnose.Spilling, remedy.Options{})
	if err := plan.Apply(t.Context(), nil); !errors.Is(err, provision.ErrNotCured) {
		t.Errorf("got %v: %s", err, plan.Afterwards)
	}
}

func TestTempBuffersIsSetAndALaterChangeIsLeftAlone(t *testing.T) {
	r := start(t, "temp_buffers = 1MB")
	r.App().Exec("CREATE TEMP TABLE big AS SELECT generate_series(1, 100000)")
	r.fix(r.finds(diagnose.TempBuffers, "too small"), diagnose.TempBuffers, remedy.Options{})
	if got := pgtest.Value[string](r.App(), "show temp_buffers"); got != "4MB" {
		t.Errorf("a new session has %s", got)
	}
	r.sql("ALTER ROLE " + pgtest.App + " IN DATABASE erp SET temp_buffers = '5MB'")
	r.fix(pgstat.Snapshot{}, diagnose.TempBuffers, remedy.Options{Revert: true})
	if got := r.storedSettings(); !strings.Contains(got, "5MB") {
		t.Errorf("the settings are %s", got)
	}
}

func TestUndoNamesTheSettingsThatItLeaves(t *testing.T) {
	r := start(t, "temp_buffers = 1MB")
	r.App().Exec("CREATE TEMP TABLE big AS SELECT generate_series(1, 100000)")
	r.fix(r.finds(diagnose.TempBuffers, "too small"), diagnose.TempBuffers, remedy.Options{})
	r.setup(small)
	plan, err := ramdisk.PlanUndo(t.Context(), r.target)
	pgtest.Must(t, err)
	if notes := strings.Join(plan.Afterwards, "\n"); !strings.Contains(notes, "pgtempest fix temp-buffers -d erp --revert") {
		t.Errorf("its notes are %q", notes)
	}
}

func TestSettingsOfFormat1Open(t *testing.T) {
	dir := t.TempDir()
	const stored = `{"format": 1, "settings": [{"system_id": "7", "data_directory": "/pg", "database_oid": 5, "role_oid": 10,
		"name": "work_mem", "former": "2000", "applied": ["40MB"], "at": "2026-12-31T13:00:00Z"}]}`
	pgtest.Must(t, os.WriteFile(filepath.Join(dir, "settings.json"), []byte(stored), 0o600))
	got, err := state.Dir(dir).Settings()
	want := state.SettingKey{SystemID: "7", DataDir: "/pg", Database: 5, Role: 10, Name: "work_mem"}
	if err != nil || len(got) != 1 || got[0].SettingKey != want || *got[0].Former != "2000" || got[0].Applied[0] != "40MB" {
		t.Errorf("got %+v, %v", got, err)
	}
}
