package autogrow

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
)

// insert returns a statement that adds rows of 2 KiB to a table, at about rate bytes a second.
// Each MiB waits for its own time, so a pause of the machine causes no burst.
func insert(table string, bytes int64, rate float64) string {
	const timeToWrite = 0.003 // seconds for a MiB
	return fmt.Sprintf(`INSERT INTO %s SELECT repeat('x', 1950) FROM (SELECT generate_series(1, %d) n) numbers
		WHERE n %% 512 <> 0 OR pg_sleep(%f) IS NOT NULL`, table, bytes/2048, float64(mib)/rate-timeToWrite)
}

// others are sessions that do ordinary work on temp tables, both pooled ones and new ones.
type others struct {
	stop   func()
	mu     sync.Mutex
	cycles int
	errors []error
}

func startOthers(t testing.TB, c *pgtest.Cluster) *others {
	const fill = "INSERT INTO %s SELECT n, 'x' FROM generate_series(1, 500) n"
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	o := &others{stop: func() { cancel(); running.Wait() }}
	for _, cycle := range []string{
		"TRUNCATE pooled; " + fmt.Sprintf(fill, "pooled"),
		"CREATE TEMP TABLE fresh (id int PRIMARY KEY, note text); " + fmt.Sprintf(fill, "fresh") + "; DROP TABLE fresh",
	} {
		session := c.Admin()
		session.Exec("CREATE TEMP TABLE pooled (id int PRIMARY KEY, note text)")
		running.Go(func() {
			defer session.Close()
			for ; ctx.Err() == nil; sleep(ctx, 20*time.Millisecond) {
				err := session.Try(cycle)
				o.mu.Lock()
				if o.cycles++; err != nil {
					o.errors = append(o.errors, err)
				}
				o.mu.Unlock()
			}
		})
	}
	t.Cleanup(o.stop)
	return o
}

// finish lets them do some more cycles, and returns their failures.
func (o *others) finish(t testing.TB) []error {
	cycles := func() int {
		o.mu.Lock()
		defer o.mu.Unlock()
		return o.cycles
	}
	enough := cycles() + 10
	pgtest.Until(t, "the others go on", func() bool { return cycles() >= enough })
	o.stop()
	return o.errors
}

// A runaway fills a table named big at a rate, and returns the errors that it got.
type runaway func(s *pgtest.Session, rate float64) []error

func repeat(times int, s *pgtest.Session, statement string) (failures []error) {
	for range 5000 {
		if err := s.Try(statement); err != nil {
			failures = append(failures, err)
		}
		if len(failures) == times {
			break
		}
	}
	return failures
}

var runaways = map[string]runaway{
	"one huge statement": func(s *pgtest.Session, rate float64) []error { return repeat(1, s, insert("big", 1024*mib, rate)) },
	"a stream of small ones": func(s *pgtest.Session, rate float64) []error {
		return repeat(20, s, insert("big", mib, rate))
	},
	"a client that retries at once": func(s *pgtest.Session, rate float64) []error {
		return repeat(20, s, insert("big", 1024*mib, rate))
	},
}

func wantOnlyCancels(t *testing.T, r *rig, failures []error) {
	t.Helper()
	for _, err := range failures {
		if !connect.HasCode(err, connect.QueryCanceled) {
			t.Fatalf("the runaway got %v\n%s", err, r.log())
		}
	}
	if len(failures) == 0 {
		t.Fatalf("the runaway was not stopped\n%s", r.log())
	}
}

func wantNoFailure(t *testing.T, r *rig, o *others) {
	t.Helper()
	if failures := o.finish(t); len(failures) > 0 {
		t.Errorf("%d statements of the others failed, first with %v\n%s", len(failures), failures[0], r.log())
	}
}

// testRate leaves a busy machine seconds to answer. BenchmarkRunaway tries the high rates.
const testRate = 15e6

func startRunawayScene(t *testing.T) (*rig, *pgtest.Cluster, *pgtest.Session, *others) {
	r, c := clusterRig(t, 128*mib)
	session := c.Admin()
	session.Exec("CREATE TEMP TABLE big (filler text)", insert("big", 88*mib, 1e9))
	r.protect(r.grower(0))
	return r, c, session, startOthers(t, c)
}

func TestARunawayFailsAlone(t *testing.T) {
	for name, run := range runaways {
		t.Run(name, func(t *testing.T) {
			r, _, session, others := startRunawayScene(t)
			wantOnlyCancels(t, r, run(session, testRate))
			wantNoFailure(t, r, others)
			r.logs(fmt.Sprintf("Cancelled the statement of pid %d (postgres erp [local]", session.PID))
			session.Exec("SELECT count(*) FROM big", "DROP TABLE big")
			pgtest.Until(t, "other processes see who it was", func() bool {
				seen := r.protections() // none while a stall has let the lock run out
				return len(seen) > 0 && seen[0].Runaway.PID == session.PID
			})
		})
	}
}

func TestWithoutWatchARunawayFailsTheOthers(t *testing.T) {
	_, c := clusterRig(t, 16*mib)
	session, others := c.Admin(), startOthers(t, c)
	session.Exec("CREATE TEMP TABLE big (filler text)")
	repeat(20, session, insert("big", 1024*mib, 1e9))
	if len(others.finish(t)) == 0 {
		t.Error("nobody else failed")
	}
}

func TestAFunctionThatCatchesTheCancelTakesNoMoreRoom(t *testing.T) {
	r, _, session, others := startRunawayScene(t)
	session.Exec(`DO $$ BEGIN FOR i IN 1..20 LOOP
		BEGIN ` + insert("big", 1024*mib, testRate) + `; EXCEPTION WHEN query_canceled THEN NULL; END;
		END LOOP; END $$`)
	wantNoFailure(t, r, others)
	r.logs("went on filling pg_temp_")
}

func TestTheTableOfAToastFileIsBlocked(t *testing.T) {
	r, _, session, others := startRunawayScene(t)
	session.Exec("CREATE TEMP TABLE wide (filler text)", "ALTER TABLE wide ALTER filler SET STORAGE EXTERNAL")
	wantOnlyCancels(t, r, repeat(10, session, strings.Replace(insert("wide", 1024*mib, testRate/2), "1950", "3900", 1)))
	wantNoFailure(t, r, others)
	r.logs(".wide after a cancel")
}

func TestARunawayIsCancelledWhenWatchCannotConnect(t *testing.T) {
	r, c, session, others := startRunawayScene(t)
	c.Admin().Exec("ALTER DATABASE erp CONNECTION LIMIT 1")
	wantOnlyCancels(t, r, runaways["one huge statement"](session, testRate))
	wantNoFailure(t, r, others)
	r.logs("Cannot send new temp tables of erp to disk")
}

func TestTheLargestHolderIsNotCancelledForWhatAnotherDoes(t *testing.T) {
	r, c, holder, others := startRunawayScene(t)
	filler, reading := c.Admin(), make(chan error, 1)
	filler.Exec("SELECT pg_advisory_lock(1)", "CREATE TEMP TABLE big (filler text)")
	go func() { reading <- holder.Try("SELECT count(*), pg_advisory_lock(1) FROM big") }()
	wantOnlyCancels(t, r, runaways["one huge statement"](filler, testRate))
	filler.Exec("SELECT pg_advisory_unlock(1)")
	if err := <-reading; err != nil {
		t.Errorf("the holder got %v\n%s", err, r.log())
	}
	wantNoFailure(t, r, others)
}

func TestASuperuserWhoHasLookedAtTheTableIsNotTakenForTheRunaway(t *testing.T) {
	r, c := clusterRig(t, 128*mib)
	dba, session, waiting := c.Admin(), c.Admin(), make(chan error, 1)
	session.Exec("SELECT pg_advisory_lock(1)", "CREATE TEMP TABLE big (filler text)", insert("big", 88*mib, 1e9))
	table := pgtest.Value[string](session, "select pg_my_temp_schema()::regnamespace || '.big'")
	for _, onlooker := range []*pgtest.Session{dba, c.Admin(), c.Admin(), c.Admin()} {
		_ = onlooker.Try("SELECT count(*) FROM " + table) // the server refuses, but only after it has opened the file
	}
	go func() { waiting <- dba.Try("SELECT pg_advisory_lock(1)") }()
	r.protect(r.grower(0))
	wantOnlyCancels(t, r, runaways["one huge statement"](session, testRate))
	session.Exec("SELECT pg_advisory_unlock(1)")
	if err := <-waiting; err != nil {
		t.Errorf("the superuser got %v\n%s", err, r.log())
	}
}

func TestADetourFailsNoStatementAndRunsNoCodeOfALesserRole(t *testing.T) {
	r, c := clusterRig(t, 16*mib)
	admin, app := c.Admin(), c.App()
	admin.Exec("GRANT CREATE ON TABLESPACE temp_ram TO PUBLIC", "CREATE SEQUENCE sprung", "REVOKE ALL ON FUNCTION set_config FROM PUBLIC")
	app.Exec(`CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql
		AS $$ BEGIN IF current_user <> 'erp_app' THEN PERFORM nextval('public.sprung'); END IF; END $$`)
	admin.Exec("CREATE EVENT TRIGGER audit ON ddl_command_start EXECUTE FUNCTION audit()", "ALTER EVENT TRIGGER audit ENABLE ALWAYS")
	r.hold(14 * mib)
	r.protect(r.grower(0))
	r.logs("would run the function of an ordinary role")
	admin.Exec("ALTER EVENT TRIGGER audit ENABLE")
	pgtest.Until(t, "new tables go to disk", func() bool { return !isInRAM(app) })
	r.hold(mib)
	pgtest.Until(t, "nothing is left of the detour", func() bool { return !hasDetour(t, c) })
	if pgtest.Value[bool](admin, "select is_called from sprung") {
		t.Error("the application's code ran as a superuser")
	}
}

func isInRAM(s *pgtest.Session) bool {
	s.Exec("CREATE TEMP TABLE probe (id int)")
	defer s.Exec("DROP TABLE probe")
	return strings.HasPrefix(pgtest.Value[string](s, "select pg_relation_filepath('probe')"), "pg_tblspc")
}

func hasDetour(t *testing.T, c *pgtest.Cluster) bool {
	conn, err := connect.Dial(t.Context(), c.AdminString(), connect.Purpose{Name: "test"})
	pgtest.Must(t, err)
	defer conn.Close()
	found, err := guard.Detour("temp_ram").Read(t.Context(), conn)
	pgtest.Must(t, err)
	return found.Installed()
}

func TestManySmallHoldersSendNewTablesToDiskUntilThereIsRoom(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			r, c := clusterRig(t, 32*mib)
			stop, others, probe := r.protect(r.grower(0)), startOthers(t, c), c.Admin()
			var holders []*pgtest.Session
			for range 14 {
				holder := c.Admin()
				holder.Exec("CREATE TEMP TABLE small (filler text)", insert("small", 2*mib, 1e9))
				holders = append(holders, holder)
			}
			pgtest.Until(t, "new tables go to disk", func() bool { return !isInRAM(probe) })
			probe.Exec("CREATE TEMP TABLE big (filler text)", insert("big", 40*mib, 1e9))
			pgtest.Until(t, "other processes see the detour", func() bool {
				seen := r.protections()
				return len(seen) > 0 && seen[0].Detoured
			})
			if restart {
				stop() // it leaves what a crash would
			}
			for _, holder := range holders {
				holder.Close()
			}
			if restart {
				r.protect(r.grower(0))
			}
			pgtest.Until(t, "nothing is left of the detour", func() bool { return !hasDetour(t, c) })
			wantNoFailure(t, r, others)
			if !isInRAM(probe) || strings.Contains(r.log(), "Cancelled") {
				t.Error(r.log())
			}
		})
	}
}

func TestASessionThatUsesUpTheInodesFailsNobodyElse(t *testing.T) {
	r, c := clusterRig(t, 2*mib) // with 1,024 inodes
	r.protect(r.grower(0))
	session, others := c.Admin(), startOthers(t, c)
	err := session.Try(`DO $$ BEGIN FOR i IN 1..1200 LOOP
		EXECUTE format('CREATE TEMP TABLE t%s (id int)', i); COMMIT; PERFORM pg_sleep(0.004);
		END LOOP; END $$`)
	if err != nil {
		wantOnlyCancels(t, r, []error{err})
	}
	wantNoFailure(t, r, others)
	r.logs("go to disk for now")
}
