package remedy_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

const (
	keyed = " (id int PRIMARY KEY, note text)"
	// Every literal is "s3cret", and every application that is not to blame is "innocent".
	insertSecret = "INSERT INTO t VALUES (1, 's3cret')"
)

// A churnCase is a load in a database of its own, and what is to be said of that database.
type churnCase struct {
	database     string
	first        string
	round        []string
	pause        time.Duration
	says, absent []string // nothing at all if says is empty
}

// load runs statements again and again, after a first one, until the test ends.
func (r *rig) load(connString, application string, pause time.Duration, first string, round ...string) {
	var rounds atomic.Int64
	s := storm.Start(r.t.Context(), connString, storm.Client{Name: application, Pause: pause, Habit: func(n int) []string {
		rounds.Add(1)
		if n == 0 {
			return []string{first}
		}
		return round
	}})
	r.t.Cleanup(func() {
		if failures := s.Stop(); len(failures) > 0 {
			r.t.Errorf("%s failed: %v", application, failures)
		}
	})
	pgtest.Until(r.t, application+" is at work", func() bool { return rounds.Load() > 1 })
}

func (r *rig) plant(cases []churnCase) {
	for _, c := range cases {
		r.sql("CREATE DATABASE " + c.database)
	}
	for _, c := range cases {
		application := "innocent"
		if len(c.says) > 0 {
			application = c.database + "_app"
		}
		r.load(r.ConnString(c.database, pgtest.Superuser), application, c.pause, c.first, c.round...)
	}
}

// judge looks at all databases, as doctor does. It takes the churn for five times what it is, so that light loads
// are enough and a false trace shows sooner. A busy machine may need a second look, but what must not be said must never be.
func (r *rig) judge(cases []churnCase) {
	r.t.Helper()
	right := map[string]bool{}
	pgtest.Eventually(r.t, func() (wrong error) {
		s, err := monitor.Take(r.t.Context(), r.config(""), pgstat.Thorough, 4*time.Second)
		pgtest.Must(r.t, err)
		for i := range s.Databases.Value {
			c := &s.Databases.Value[i].Churn.Value
			*c = pgstat.Churn{Created: 5 * c.Created, Truncated: 5 * c.Truncated, Dropped: 5 * c.Dropped, Emptied: 5 * c.Emptied}
		}
		findings := diagnose.Findings(s)
		for _, c := range cases {
			said := saidOfChurn(findings, c.database)
			has := func(part string) bool { return strings.Contains(said, part) }
			if len(c.says) == 0 && said != "" || has("s3cret") || has("innocent") || slices.ContainsFunc(c.absent, has) {
				r.t.Fatalf("of %s it says:\n%s", c.database, said)
			}
			churn := s.Database(c.database).Churn
			right[c.database] = right[c.database] || churn.Known() && !slices.ContainsFunc(c.says, func(part string) bool { return !has(part) })
			if !right[c.database] {
				wrong = fmt.Errorf("of %s, with churn %+v, it does not say all of %q:\n%s", c.database, churn, c.says, said)
				r.t.Log(wrong)
			}
		}
		return wrong
	})
}

func saidOfChurn(findings []diagnose.Finding, database string) string {
	var said strings.Builder
	for _, f := range findings {
		if f.Database == database && (f.ID == diagnose.ChurnPattern || f.ID == diagnose.TempOnDisk) {
			fmt.Fprintln(&said, text(f))
		}
	}
	return said.String()
}

const often = 40 * time.Millisecond

var permanentWork = []churnCase{
	{
		database: "analyzed", first: "CREATE TEMP TABLE idle (id int); CREATE TABLE t AS SELECT * FROM pg_class LIMIT 1",
		round: []string{"ANALYZE t"}, pause: 2 * often,
	},
	{
		database: "permanent", first: "CREATE TEMP TABLE idle (id int); CREATE TABLE t" + keyed, round: []string{insertSecret, "TRUNCATE t"},
		pause: often,
	},
	{database: "unlogged", first: "CREATE UNLOGGED TABLE t" + keyed, round: []string{insertSecret, "TRUNCATE t"}, pause: often},
}

// restore has pg_restore load a dump of many tables into a database, again and again.
func (r *rig) restore(database string) {
	r.sql("CREATE DATABASE " + database)
	r.Connect(database,
		pgtest.Superuser).Exec("DO $$ BEGIN FOR i IN 1..30 LOOP EXECUTE format('CREATE TABLE t%s" + keyed + "', i); END LOOP; END $$")
	dump, to := r.Home+"/dump", r.ConnString(database, pgtest.Superuser)
	r.Run("pg_dump", "-Fc", "--no-sync", "-f", dump, to)
	done := make(chan struct{})
	r.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ctx := r.t.Context(); ctx.Err() == nil; time.Sleep(700 * time.Millisecond) {
			output, err := r.Command(ctx, "pg_restore", "--clean", "-d", to, dump).CombinedOutput()
			if err != nil && ctx.Err() == nil {
				r.t.Errorf("pg_restore: %v\n%s", err, output)
				return
			}
		}
	}()
}

func TestChurnIsBlamedOnWhoWasCaught(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t, "autovacuum = off")
	r.restore("restored")
	cases := append([]churnCase{
		{
			database: "checked", first: "SELECT", pause: often / 8,
			round:  []string{"CREATE TEMP TABLE t (k text UNIQUE CHECK (k > ''))", "DROP TABLE t", "DISCARD TEMP"},
			says:   []string{"is CREATE and DROP, from checked_app", "CREATE TEMP TABLE t (k text UNIQUE CHECK (k > '?'))"},
			absent: []string{"is TRUNCATE", "is what drops"},
		},
		{
			database: "discarded", first: "SELECT", pause: often, round: []string{"CREATE TEMP TABLE t" + keyed, insertSecret, "DISCARD ALL"},
			says: []string{"is CREATE and DROP, from discarded_app", "DISCARD ALL is what drops the tables", "server_reset_query"},
		},
		{
			database: "message", first: "CREATE TEMP TABLE t" + keyed, pause: often,
			round: []string{"SELECT $x$s3cret$x$, E'\\'s3cret' /* " + strings.Repeat("s3cret ", 80) + "*/; TRUNCATE t; " + insertSecret},
			says:  []string{"is TRUNCATE, from message_app", "\nTRUNCATE t\n"},
		},
		{
			database: "prepared", pause: often, round: []string{"EXECUTE job('s3cret')", "SELECT 1"},
			first: "CREATE FUNCTION work(text) RETURNS void LANGUAGE plpgsql AS 'BEGIN CREATE TEMP TABLE t" + keyed +
				" ON COMMIT DROP; END'; PREPARE job AS SELECT work($1)",
			says: []string{"is CREATE and DROP, from prepared_app", "EXECUTE job('?')"},
		},
		{
			database: "staged", pause: 200 * time.Millisecond, round: []string{"INSERT INTO t1 VALUES (1, $$s3cret$$)"},
			first: "DO $$ BEGIN FOR i IN 1..50 LOOP EXECUTE format('CREATE TEMP TABLE t%s" + keyed + " ON COMMIT DELETE ROWS', i); END LOOP; END $$",
			says:  []string{"is ON COMMIT DELETE ROWS, from staged_app", "INSERT INTO t1 VALUES (N, '?')", "churn on disk"},
		},
	}, permanentWork...)
	r.plant(cases)
	// It is busier than the culprit beside it, with the same kind of statement, and has a temp table too.
	r.load(r.ConnString("message", pgtest.Superuser), "innocent", often/2, "CREATE TEMP TABLE idle (id int); CREATE TABLE p (id int)",
		"TRUNCATE p")
	r.judge(append(cases, churnCase{database: "restored"}))
}

// TRUNCATE of a table that is new in its transaction takes the path of 1C's function: it keeps the files.
func TestFastTruncateIsSeenWithoutTheCatalog(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t, "track_counts = off", "autovacuum = off")
	const function = "CREATE FUNCTION fasttruncate(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'TRUNCATE ' || name; END $$; "
	cases := []churnCase{{
		database: "onec", first: "BEGIN; " + function + "COMMIT; BEGIN; CREATE TEMP TABLE t" + keyed, pause: often,
		round: []string{insertSecret, "SELECT FASTTRUNCATE ('pg_temp.t')"},
		says:  []string{"is fasttruncate(), from onec_app", "SELECT FASTTRUNCATE ('?')", "churn on disk"}, absent: []string{"ON COMMIT"},
	}}
	r.plant(cases)
	r.judge(cases)
}

func TestBehindAPoolerTheApplicationsShareABackend(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t)
	program, err := exec.LookPath("/usr/sbin/pgbouncer")
	pgtest.Need(t, err == nil, "pgbouncer")
	ini := r.Folder.Path + "/pgbouncer.ini"
	pgtest.Must(t,
		os.WriteFile(ini, fmt.Appendf(nil, "[databases]\nerp = host=%s user=postgres\n[pgbouncer]\nunix_socket_dir = %[1]s\nlisten_port = 6432\n"+
			"auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\nserver_reset_query_always = 1\n", r.Home), 0o644))
	pooler := r.Command(t.Context(), program, "-q", ini)
	pgtest.Must(t, pooler.Start())
	t.Cleanup(func() { _ = pooler.Wait() }) // the test's context kills it
	pooled := "port=6432 dbname=erp user=postgres host=" + r.Home
	pgtest.Eventually(t, func() error {
		conn, err := pgx.Connect(t.Context(), pooled)
		if err != nil {
			return err
		}
		return conn.Close(t.Context())
	})
	r.load(pooled, "innocent", 2*time.Millisecond, "SELECT", "SELECT 's3cret'")
	r.load(pooled, "import", often/2, "SELECT", "BEGIN", "CREATE TEMP TABLE t"+keyed, insertSecret, "COMMIT")
	r.judge([]churnCase{{
		database: pgtest.Database, says: []string{"is CREATE and DROP, from import", "CREATE TEMP TABLE t (id", "DISCARD ALL is what drops"},
	}})
}

func TestFromAnotherHostPermanentTablesAreNotBlamed(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t, "autovacuum = off")
	r.Contain()
	r.restore("restored")
	const checked = " (k int CHECK (k > 0))"
	cases := append([]churnCase{
		{
			database: "checked", first: "SELECT", pause: often / 2,
			round: []string{
				"CREATE TEMP TABLE a" + checked + "; CREATE TEMP TABLE b" + checked + "; CREATE TEMP TABLE c" + checked +
					"; CREATE TEMP TABLE d" + checked,
				"DROP TABLE a, b, c, d",
			},
			says: []string{"is CREATE and DROP"}, absent: []string{"is TRUNCATE"},
		},
		{
			database: "pooled", first: "CREATE TEMP TABLE t" + keyed, pause: often, round: []string{insertSecret, "TRUNCATE t"},
			says: []string{"is TRUNCATE"},
		},
	}, permanentWork...)
	r.plant(cases)
	r.judge(append(cases, churnCase{database: "restored"}))
}

func TestFromAnotherHostAnUnseenHabitIsNotCalledAbsent(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t, "autovacuum = off")
	r.clears(diagnose.ChurnPattern)
	r.Contain()
	r.load(r.AppString(), "erp", often, "CREATE TEMP TABLE t"+keyed+" ON COMMIT DELETE ROWS", insertSecret)
	if s := r.look(); diagnose.Unchecked(s)[diagnose.ChurnPattern].Reason == "" {
		t.Errorf("it claims to have checked, and found %+v", diagnose.Findings(s))
	}
}
