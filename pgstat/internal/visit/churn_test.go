package visit

import (
	"fmt"
	"os"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestChurnCountsRelations(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	conn, err := connect.Dial(t.Context(), c.AdminString(), connect.Purpose{Name: "test"})
	pgtest.Must(t, err)
	defer conn.Close()
	before, err := connect.Row[churnCounters](t.Context(), conn, churnSQL)
	pgtest.Must(t, err)

	app := c.App()
	for range 10 {
		app.Exec("CREATE TEMP TABLE wide (id int PRIMARY KEY, note text)", "CREATE TEMP TABLE narrow (id int)", // 4 and 1 relations
			"TRUNCATE wide", "TRUNCATE wide", "TRUNCATE narrow", "ANALYZE wide", "DROP TABLE wide, narrow")
	}
	app.Close()
	pgtest.Eventually(t, func() error {
		after, err := connect.Row[churnCounters](t.Context(), conn, churnSQL)
		got := [2]int64{after.ClassInserts - before.ClassInserts, after.truncations(conn.VersionNum) - before.truncations(conn.VersionNum)}
		if got != [2]int64{50, 90} {
			return fmt.Errorf("got %v: %w", got, err)
		}
		return nil
	})
}
