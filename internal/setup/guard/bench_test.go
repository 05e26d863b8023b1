package guard_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// compare sends the same messages to two databases of one server in turns, one
// with the guard and one without, and reports the medians. tidy is not timed.
func compare(b *testing.B, tidy string, messages ...string) {
	r := start(b, "temp_ram", "max_locks_per_transaction = 512", "temp_tablespaces = temp_ram")
	sessions := []*pgtest.Session{r.Connect(bare, pgtest.App), r.App()}
	var times [2][]time.Duration
	for b.Loop() {
		for i, session := range sessions {
			began := time.Now()
			session.Exec(messages...)
			times[i] = append(times[i], time.Since(began))
			if tidy != "" {
				session.Exec(tidy)
			}
		}
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2]) / float64(time.Microsecond)
	}
	without, with := median(times[0]), median(times[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(without, "µs-bare")
	b.ReportMetric(with, "µs-guarded")
	b.ReportMetric(with-without, "µs-added")
}

func BenchmarkGuard(b *testing.B) {
	compare(b, "", "CREATE TEMP TABLE t (id int PRIMARY KEY, note text)", "DROP TABLE t")
}

// BenchmarkScript sends 800 KiB as one message, which makes 1,000 temp tables with an index each.
func BenchmarkScript(b *testing.B) {
	const create = "CREATE TEMP TABLE t%[1]d (id int); CREATE INDEX ON t%[1]d (id); DROP TABLE t%[1]d;"
	for name, unit := range map[string]string{"plain": create, "transactions": "BEGIN; " + create + " COMMIT; -- concurrently"} {
		b.Run(name, func(b *testing.B) {
			var script strings.Builder
			for i := range 1000 {
				fmt.Fprintf(&script, "%-818s\n", fmt.Sprintf(unit, i))
			}
			compare(b, "", script.String())
		})
	}
}

// BenchmarkAttach makes 1,000 partitions and attaches them, in one transaction.
func BenchmarkAttach(b *testing.B) {
	compare(b, "ROLLBACK", "BEGIN", "CREATE TABLE parent (id int PRIMARY KEY) PARTITION BY LIST (id)", `DO $$ BEGIN FOR i IN 1..1000 LOOP
		EXECUTE format('CREATE TABLE p%s (LIKE parent); ALTER TABLE parent ATTACH PARTITION p%1$s FOR VALUES IN (%1$s)', i); END LOOP; END $$`)
}
