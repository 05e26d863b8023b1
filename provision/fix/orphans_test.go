package fix_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func planDropOrphans(t *testing.T, c *pgtest.Cluster) *provision.Plan {
	t.Helper()
	plan, err := fix.PlanDropOrphans(t.Context(), provision.Target{Server: pgtest.Parse(t, c.AdminString()), StateDir: c.StateDir})
	pgtest.Must(t, err)
	return plan
}

func wantNoSteps(t *testing.T, plan *provision.Plan) {
	t.Helper()
	if len(plan.Steps) > 0 {
		t.Fatalf("steps are %v, want none", plan.Steps)
	}
}

// asAdmin frees its slot before it returns.
func asAdmin(c *pgtest.Cluster, use func(*pgtest.Session)) {
	admin := c.Admin()
	defer admin.Close()
	use(admin)
}

func checkpoint(s *pgtest.Session) { s.Exec("CHECKPOINT") }

// Some 1C builds give a small temp table no file.
func TestALiveTableWithoutAFileIsNoOrphan(t *testing.T) {
	for _, level := range []string{"replica", "minimal"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			r := pgtest.Start(t, "autovacuum = off", "max_wal_senders = 0", "wal_level = "+level)
			app := r.App()
			app.Exec("CREATE TEMP TABLE oldest (id int)", "CREATE TEMP TABLE edits AS SELECT 7 AS id")
			pgtest.Must(t, os.Remove(filepath.Join(r.DataDir(), pgtest.Value[string](app, "select pg_relation_filepath('oldest')"))))
			wantNoSteps(t, planDropOrphans(t, r))
			// An ordinary checkpoint, even of an idle server, must not pass for a restart.
			for range 2 {
				asAdmin(r, checkpoint)
				wantNoSteps(t, planDropOrphans(t, r))
			}
		})
	}
}

func TestOrphansAreProvedByTheRestartOrByAFreeSlot(t *testing.T) {
	t.Parallel()
	r := pgtest.Start(t, "autovacuum = off", "max_connections = 12", "superuser_reserved_connections = 0")
	const sessions = 8
	crash := func() {
		for range sessions {
			r.App().Exec("CREATE TEMP TABLE left_behind (id int)")
		}
		asAdmin(r, checkpoint)
		r.Stop(sandbox.Immediate)
		r.Up()
	}
	wantNoneLeft := func() {
		t.Helper()
		pgtest.Must(t, planDropOrphans(t, r).Apply(t.Context(), nil))
		asAdmin(r, func(admin *pgtest.Session) {
			if left := pgtest.Value[int](admin, "select count(*) from pg_class where relname = 'left_behind'"); left > 0 {
				t.Errorf("%d orphans are left", left)
			}
		})
	}
	crash()
	r.Connect("postgres", pgtest.Superuser).Exec("CHECKPOINT")
	wantNoneLeft()

	crash()
	for range sessions - 1 {
		r.App().Exec("SELECT 1") // these take the orphans' slots
	}
	live := r.App()
	live.Exec("CREATE TEMP TABLE edits (id int)")
	wantNoneLeft()
	live.Exec("SELECT FROM edits")
}
