//go:build slow

package bench

import (
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestEveryWorkloadAndLeverIsMeasured(t *testing.T) {
	c := pgtest.Start(t, "temp_buffers = 16MB", "wal_level = minimal", "max_wal_senders = 0", "synchronous_commit = local", "autovacuum = off")
	admin := c.Admin()
	const nextXID = "select txid_snapshot_xmax(txid_current_snapshot())"
	before := pgtest.Value[int64](admin, nextXID)

	var done []float64
	options := Options{Levers: true, Rounds: 3, TurnTime: shortestTurn}
	report, err := options.Launch(t.Context(), pgtest.Parse(t, c.AdminString()), func(p Progress) { done = append(done, p.Done) })
	pgtest.Must(t, err)

	if after := pgtest.Value[int64](admin, nextXID); after != before {
		t.Errorf("the real server took %d writing transactions", after-before)
	}
	if !slices.IsSorted(done) || done[len(done)-1] != 1 {
		t.Errorf("progress went %v", done)
	}
	for _, setting := range []Setting{{"temp_buffers", "16384kB"}, {"synchronous_commit", "local"}, {"fsync", "off"}} {
		if !slices.Contains(report.Settings, setting) {
			t.Errorf("%v is not among %v", setting, report.Settings)
		}
	}
	if len(report.Workloads) != 9 || len(report.Levers) != 7 {
		t.Fatalf("%d workloads and %d levers", len(report.Workloads), len(report.Levers))
	}
	for _, result := range report.Workloads {
		for _, m := range []Measures{result.Disk, result.RAM} {
			if m.PerSecond.Min <= 0 || m.PerSecond.Min == m.PerSecond.Max || m.P99Seconds.Min <= 0 || m.KernelSeconds == nil {
				t.Errorf("%s: %+v", result.ID, m)
			}
		}
	}
	for i, lever := range report.Levers[1:] {
		if lever.Ratio <= 0 || lever.Ratio > report.Levers[i].Ratio {
			t.Errorf("the levers are not ranked: %+v", report.Levers)
		}
	}
	for _, line := range report.Lines(76, true) {
		if strings.Contains(line, "NaN") || strings.Contains(line, "Inf") {
			t.Error(line)
		}
	}
}
