package relocate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A rig is a cluster with a RAM disk and no guard.
type rig struct {
	*pgtest.Cluster
	t       *testing.T
	env     job.Env
	ramDisk string
	logged  sync.Map
}

func start(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Cluster: pgtest.Start(t, "max_prepared_transactions = 1"), t: t}
	r.ramDisk = r.MountByHand("temp_ram", "32m")
	r.Admin().Exec("GRANT CREATE ON TABLESPACE temp_ram TO PUBLIC")
	stateDir := state.Dir(r.StateDir)
	pgtest.Must(t, stateDir.Save(state.Setup{Name: "temp_ram", Location: filepath.Dir(filepath.Dir(r.ramDisk)), DataDir: r.DataDir()}))
	r.env = job.Env{
		Reporter: job.NewReporter(stateDir, func(line string) { r.logged.Store(line, true) }),
		StateDir: stateDir, Serves: func(state.Setup) bool { return true },
		Server: func() *connect.Config { return new(pgtest.Parse(t, r.AdminString())) },
	}
	t.Cleanup(r.env.Close)
	return r
}

func (r *rig) run() {
	var running sync.WaitGroup
	running.Go(func() { New(r.env).Run(r.t.Context()) })
	r.t.Cleanup(running.Wait)
}

func (r *rig) waitForLine(text string) {
	r.t.Helper()
	pgtest.Until(r.t, "the log says "+text, func() (found bool) {
		for line := range r.logged.Range {
			found = found || strings.Contains(line.(string), text)
		}
		return found
	})
}

func TestWhatWasThereAndWhatComesLaterSurvivesTheLossOfTheRAMDisk(t *testing.T) {
	r := start(t)
	app, other := r.App(), r.Connect("postgres", pgtest.Superuser)
	app.Exec("CREATE TABLE early TABLESPACE temp_ram AS SELECT 1 AS id, repeat(md5('a'), 100000) AS note")
	r.run()
	r.waitForLine("Moved public.early in database erp")
	app.Exec("CREATE TEMP TABLE draft (id int PRIMARY KEY)", `CREATE TABLE "Late; one" (LIKE draft INCLUDING ALL)`,
		`INSERT INTO "Late; one" VALUES (2)`, "CREATE MATERIALIZED VIEW summary TABLESPACE temp_ram AS SELECT 3 AS id")
	other.Exec("CREATE TABLE parent (id int) PARTITION BY LIST (id) TABLESPACE temp_ram", "CREATE TABLE leaf PARTITION OF parent DEFAULT")
	for _, name := range []string{`public."Late; one_pkey"`, "public.summary", "public.parent", "public.leaf in database postgres"} {
		r.waitForLine("Moved " + name)
	}
	pgtest.Eventually(t, func() error {
		events, err := r.env.StateDir.Tail(10)
		if err != nil || len(events) != 5 || events[0].Commands[0] != "ALTER TABLE public.early SET TABLESPACE pg_default;" {
			return fmt.Errorf("the journal has %v; error: %w", events, err)
		}
		return nil
	})

	r.Stop(unix.SIGQUIT)
	r.mountAnew()
	r.Up()
	const sum = `select sum(id)::int from (select id from early union select id from "Late; one" where id = 2 union table summary) rows`
	if got := pgtest.Value[int](r.App(), sum); got != 6 {
		t.Errorf("the rows add up to %d", got)
	}
	r.App().Exec("CREATE TABLE last (id int) TABLESPACE temp_ram")
	r.waitForLine("Moved public.last")
}

func (r *rig) mountAnew() {
	pgtest.Eventually(r.t, func() error { return unix.Unmount(r.ramDisk, 0) })
	pgtest.Must(r.t, unix.Mount("tmpfs", r.ramDisk, "tmpfs", 0, "size=32m"))
}

// attendOnce does what one tick does, whatever the pause. It reports whether there was anything to visit.
func (r *rig) attendOnce(files *finder) bool {
	suspect := files.update(r.t.Context())
	for _, d := range suspect {
		New(r.env).attend(r.t.Context(), d)
	}
	return len(suspect) > 0
}

func TestItWaitsForACommitAndForALock(t *testing.T) {
	r := start(t)
	files, app := newFinder(r.env), r.App()
	defer files.close()
	for i, commit := range [][]string{{"COMMIT"}, {"PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'"}, {"COMMIT"}} {
		if i == 2 {
			app = r.Admin()
			app.Exec("SET track_activities = off")
		}
		app.Exec("BEGIN", fmt.Sprintf("CREATE TABLE slow%d (id int) TABLESPACE temp_ram", i))
		for _, statement := range commit {
			r.attendOnce(files)
			app.Exec(statement)
		}
		pgtest.Until(t, "nothing is left", func() bool { return !r.attendOnce(files) })
		r.waitForLine(fmt.Sprint("Moved public.slow", i))
	}

	app.Exec("BEGIN", "CREATE TABLE busy (id int) TABLESPACE temp_ram", "COMMIT AND CHAIN", "LOCK busy IN ROW EXCLUSIVE MODE")
	r.attendOnce(files)
	r.waitForLine("public.busy in database erp: it is in use")
	app.Exec("COMMIT")
	pgtest.Until(t, "nothing is left", func() bool { return !r.attendOnce(files) })
	r.waitForLine("Moved public.busy")
}

func TestTheFileThatACrashLeftIsNamedAndKept(t *testing.T) {
	r := start(t)
	app := r.App()
	app.Exec("BEGIN", "CREATE TABLE cut (id int PRIMARY KEY USING INDEX TABLESPACE temp_ram)")
	path := filepath.Join(r.ramDisk, pgtest.Value[string](app, "select pg_relation_filenode('cut_pkey')::text"))
	r.Stop(unix.SIGQUIT)
	r.Up()
	r.run()
	r.waitForLine(path + " belongs to no table")
	_, err := os.Stat(path)
	pgtest.Must(t, err)
}

func TestALargeTableOnDiskAndAWholeDatabaseAreOnlyReported(t *testing.T) {
	r := start(t)
	other := r.Connect("postgres", pgtest.Superuser)
	other.Exec("CREATE UNLOGGED TABLE large (note char(1000)) WITH (fillfactor = 10) TABLESPACE temp_ram",
		"INSERT INTO large SELECT 'a' FROM generate_series(1, 9000)", "CREATE DATABASE whole TABLESPACE temp_ram")
	r.run()
	r.waitForLine("choose a time for: ALTER TABLE public.large SET TABLESPACE pg_default;")
	r.waitForLine("The whole of database whole")
	if pgtest.Value[bool](other, "select reltablespace = 0 from pg_class where relname = 'large'") {
		t.Error("it was moved")
	}
}

func TestTempTablesAndSettledFilesCauseNoVisitAndNoReading(t *testing.T) {
	r := start(t)
	files, app := newFinder(r.env), r.App()
	defer files.close()
	app.Exec("CREATE TEMP TABLE early (id int PRIMARY KEY)")
	files.update(t.Context())
	d := files.dirs[r.ramDisk]
	read := d.nextRead
	app.Exec("CREATE TEMP TABLE late (id int PRIMARY KEY)", "TRUNCATE early")
	if suspect := files.update(t.Context()); len(suspect) > 0 {
		t.Fatalf("temp tables made %s suspect", suspect[0].path)
	}
	app.Exec("BEGIN", "CREATE TABLE never (id int) TABLESPACE temp_ram", "ROLLBACK")
	if len(files.update(t.Context())) != 1 {
		t.Fatal("the file was not noticed")
	}
	pgtest.Until(t, "the empty file is explained", func() bool { return !r.attendOnce(files) })
	if d.nextRead != read {
		t.Error("the directory was read again")
	}
}

func TestAFileIsFoundAfterEventsWereLost(t *testing.T) {
	r := start(t)
	files := newFinder(r.env)
	defer files.close()
	files.update(t.Context())
	setting, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	pgtest.Must(t, err)
	var queued int
	_, err = fmt.Sscan(string(setting), &queued)
	pgtest.Must(t, err)
	for range queued/2 + 1 {
		pgtest.Must(t, os.WriteFile(r.ramDisk+"/t1_1", nil, 0o600))
		pgtest.Must(t, os.Remove(r.ramDisk+"/t1_1"))
	}
	r.App().Exec("CREATE TABLE unseen (id int) TABLESPACE temp_ram")
	pgtest.Until(t, "it is found", func() bool { return len(files.update(t.Context())) == 1 })
}
