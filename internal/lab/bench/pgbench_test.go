package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

var pgbenchRate = regexp.MustCompile(`tps = ([\d.]+) \((?:without|excluding)`)

// BenchmarkAgainstPgbench gives each script to both drivers in turn, on one cluster.
func BenchmarkAgainstPgbench(b *testing.B) {
	const seconds = 2
	c := pgtest.Start(b, "fsync = on", "shared_buffers = 128MB", "autovacuum = off")
	r := testCluster{connString: c.AdminString()}
	for _, w := range workloads {
		if w.operations > 1 {
			continue // a pass outlasts the measurement
		}
		b.Run(w.id, func(b *testing.B) {
			// pgbench has no set-up for a connection, but its variables outlive a pass.
			file := fmt.Sprintf("\\if :fresh\n%s;\n\\set fresh 0\n\\endif\n%s;\n",
				strings.Join(append([]string{"SELECT"}, w.setup...), ";\n"), strings.Join(w.pass, ";\n"))
			var ours, theirs []sample
			for b.Loop() {
				pgtest.Must(b, r.vacuumCatalogs(b.Context()))
				our, err := r.turn(b.Context(), w.script, false, seconds*time.Second)
				pgtest.Must(b, err)
				pgtest.Must(b, r.vacuumCatalogs(b.Context()))
				pgbench := c.Command(b.Context(), "pgbench", "-n", "-f", "-", "-D", "fresh=1",
					"-c", strconv.Itoa(w.clients), "-j", strconv.Itoa(w.clients), "-T", strconv.Itoa(seconds), pgtest.Database)
				pgbench.Stdin = strings.NewReader(file)
				output, err := pgbench.CombinedOutput()
				match := pgbenchRate.FindSubmatch(output)
				if err != nil || match == nil {
					b.Fatalf("pgbench: %v\n%s", err, output)
				}
				their, err := strconv.ParseFloat(string(match[1]), 64)
				pgtest.Must(b, err)
				ours, theirs = append(ours, our), append(theirs, sample{perSecond: their})
			}
			our, their := summarise(ours).PerSecond.Median, summarise(theirs).PerSecond.Median
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(our, "ours/s")
			b.ReportMetric(their, "pgbench/s")
			b.ReportMetric(our/their, "ratio")
		})
	}
}
