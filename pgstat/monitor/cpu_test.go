//go:build profile

package monitor

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
)

// This needs a machine that does nothing else. With many times more processes than cores, short-lived backends are shared out roughly.
func TestCPUByDatabaseAgreesWithTheKernel(t *testing.T) {
	if worst := worstErrorInCPU(t); worst > 0.15 {
		t.Errorf("the CPU of a database is %.0f%% off", 100*worst)
	}
}

// The databases take turns, so that the kernel's count for the whole server tells each one's. The monitor sees only the sum.
func worstErrorInCPU(t *testing.T) (worst float64) {
	const count = "SELECT count(*) FROM generate_series(1, 100000);"
	loads := []struct{ database, script, option string }{
		{"pooled", count, "-Mprepared"}, {"connects", "SELECT 1;", "--connect"}, {"scripts", count, "--connect"},
	}
	c := pgtest.Start(t, "autovacuum = off", "jit = off")
	admin := c.Admin()
	for _, load := range loads {
		admin.Exec("CREATE DATABASE " + load.database)
		c.Connect(load.database, pgtest.App).Close()
	}
	server, err := postmaster.ParentOf(admin.PID)
	pgtest.Must(t, err)
	m := startOnce(t.Context(), configOf(t, c.AdminString()), pgstat.Quick)
	defer m.Close()
	after := func(at time.Time) (s pgstat.Snapshot) {
		for !s.ServerTime.At.After(at) {
			s = <-m.Snapshots()
		}
		return s
	}
	began, kernel := after(time.Time{}).ServerTime.At, map[string]float64{}
	atRest, err := postmaster.FamilyOf(server)
	pgtest.Must(t, err)
	used := func() float64 {
		pgtest.Until(t, "the clients' backends have ended", func() bool {
			family, err := postmaster.FamilyOf(server)
			return err == nil && len(family.Children) <= len(atRest.Children)
		})
		ended, err := postmaster.EndedCPU(server)
		pgtest.Must(t, err)
		return (ended.User + ended.Kernel).Seconds()
	}
	for _, load := range loads {
		before := used()
		pgbench := c.Command(t.Context(), "pgbench", "-n", "-f", "-", "-c", "2", "-T", "4", load.option, "-U", pgtest.App, load.database)
		pgbench.Stdin = strings.NewReader(load.script)
		pgtest.Must(t, pgbench.Run())
		kernel[load.database] = used() - before
	}
	s := after(time.Now().Add(time.Second))
	for database, want := range kernel {
		got := s.Database(database).CPU.Value * s.ServerTime.At.Sub(began).Seconds()
		t.Logf("%s: %.2f s, and the kernel counts %.2f s", database, got, want)
		worst = max(worst, math.Abs(got/want-1))
	}
	return worst
}
