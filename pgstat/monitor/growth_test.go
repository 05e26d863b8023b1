package monitor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func mebibytes(count int) string {
	return fmt.Sprintf("SELECT repeat('x', 1000) note FROM generate_series(1, %d)", 7*128*count)
}

// With this many files, the usual count does not come round again before the test gives up.
func TestASessionThatFillsARAMDiskIsNamedBetweenCounts(t *testing.T) {
	pgtest.NeedRoot(t)
	t.Parallel()
	const idleFiles = 250_000
	c := pgtest.Start(t, "autovacuum = off")
	path := c.MountByHand("fast", "256m")
	pooled, leaving := c.Admin(), c.Admin()
	pooled.Exec("CREATE TEMP TABLE t AS " + mebibytes(2))
	leaving.Exec("CREATE TEMP TABLE t AS " + mebibytes(6))
	slot, _, _ := strings.Cut(filepath.Base(pgtest.Value[string](pooled, "select pg_relation_filepath('t')")), "_")
	dir, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	pgtest.Must(t, err)
	defer unix.Close(dir)
	for i := range idleFiles {
		pgtest.Must(t, unix.Mknodat(dir, fmt.Sprintf("%s_1.%d", slot, i), unix.S_IFREG|0o600, 0))
	}
	m := watch(t, c.AdminString())
	holding := func(session *pgtest.Session, s pgstat.Snapshot) error {
		want, got := pgtest.Value[int64](session, "select pg_total_relation_size('t')"), sessionOf(s, session.PID)
		if !got.TempKnown || got.TempBytes.InRAM < want-units.MiB || got.TempBytes.InRAM > want+units.MiB {
			return fmt.Errorf("it holds %d bytes, and not %+v; the owners are %+v", want, got, s.Ownership)
		}
		return nil
	}
	follow(t, m, func(s pgstat.Snapshot) error { return holding(pooled, s) })

	// An old session with an old table, and then a new session in the slot of one that has left.
	grow := func(session *pgtest.Session) {
		follow(t, m, func(s pgstat.Snapshot) error {
			wrong := holding(session, s)
			if size := sessionOf(s, session.PID).TempBytes.InRAM; size < 10*units.MiB {
				session.Exec("INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, 200)")
				return fmt.Errorf("it is seen to hold only %d bytes", size)
			}
			return wrong
		})
	}
	grow(pooled)
	leaving.Close()
	follow(t, m, func(s pgstat.Snapshot) error { return holds(sessionOf(s, leaving.PID).PID == 0, s.Sessions) })
	newcomer := c.Admin()
	newcomer.Exec("CREATE TEMP TABLE t (note text)")
	grow(newcomer)
	pooled.Exec("TRUNCATE t")
	follow(t, m, func(s pgstat.Snapshot) error { return holding(pooled, s) })

	// This is over before anything can watch it being written.
	sudden := c.Admin()
	sudden.Exec("CREATE TEMP TABLE t AS " + mebibytes(12))
	follow(t, m, func(s pgstat.Snapshot) error { return holding(sudden, s) })
}

func TestOneLookNamesTheHolderInAPoolWithGaps(t *testing.T) {
	pgtest.NeedRoot(t)
	t.Parallel()
	c := pgtest.Start(t, "max_connections = 320")
	var pool []*pgtest.Session
	for range 300 {
		pool = append(pool, c.App())
	}
	hog := pool[150]
	// ANALYZE closes the files, so nothing outside the session shows its slot.
	hog.Exec("CREATE TEMP TABLE t AS "+mebibytes(2), "ANALYZE t", "SELECT 1")
	bytes := pgtest.Value[int64](hog, "select pg_total_relation_size('t')")
	left := []int32{}
	for _, i := range []int{10, 149, 151, 290} {
		left = append(left, pool[i].PID)
		pool[i].Close()
	}
	pgtest.Until(t, "they have left", func() bool {
		return pgtest.Value[bool](pool[0], "select not exists (select from pg_stat_activity where pid = any($1::int4[]))", left)
	})
	s, err := Take(t.Context(), configOf(t, c.AdminString()), pgstat.Quick, 0)
	pgtest.Must(t, err)
	unsure := slices.ContainsFunc(s.Sessions.Value, func(s pgstat.Session) bool { return !s.TempKnown })
	if got := sessionOf(s, hog.PID); got.TempBytes.OnDisk != bytes || unsure || s.Ownership.Value.Unknown.Files > 0 {
		t.Errorf("the holder of %d bytes is %+v, with %+v", bytes, got, s.Ownership)
	}
}
