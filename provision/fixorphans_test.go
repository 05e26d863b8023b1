package provision_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision"
)

func (r *rig) planDropOrphans() *provision.Plan {
	r.t.Helper()
	plan, err := r.target.PlanDropOrphans(r.t.Context())
	pgtest.Must(r.t, err)
	return plan
}

// Some 1C builds give a small temp table no file.
func TestALiveTableWithoutAFileIsNoOrphan(t *testing.T) {
	for _, level := range []string{"replica", "minimal"} {
		t.Run(level, func(t *testing.T) {
			r := start(t, "autovacuum = off", "max_wal_senders = 0", "wal_level = "+level)
			app := r.App()
			app.Exec("CREATE TEMP TABLE oldest (id int)", "CREATE TEMP TABLE edits AS SELECT 7 AS id")
			pgtest.Must(t, os.Remove(filepath.Join(r.DataDir(), pgtest.Value[string](app, "select pg_relation_filepath('oldest')"))))
			wantSteps(t, r.planDropOrphans(), "")
			// An ordinary checkpoint, even of an idle server, must not pass for a restart.
			for range 2 {
				r.sql("CHECKPOINT")
				wantSteps(t, r.planDropOrphans(), "")
			}
		})
	}
}

func TestOrphansAreProvedByTheRestartOrByAFreeSlot(t *testing.T) {
	r := start(t, "autovacuum = off", "max_connections = 12", "superuser_reserved_connections = 0")
	const sessions = 8
	crash := func() {
		for range sessions {
			r.App().Exec("CREATE TEMP TABLE left_behind (id int)")
		}
		r.sql("CHECKPOINT")
		r.Stop(sandbox.Immediate)
		r.Up()
	}
	wantNoneLeft := func() {
		t.Helper()
		r.apply(r.planDropOrphans())
		if left := ask[int](r, "select count(*) from pg_class where relname = 'left_behind'"); left > 0 {
			t.Errorf("%d orphans are left", left)
		}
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
