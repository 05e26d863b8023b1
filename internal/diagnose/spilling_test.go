package diagnose

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestWhichSpillsAreAWarning(t *testing.T) {
	const mib = float64(units.MiB)
	spiller := func(kind string, perSecond, runs float64, held int64) pgstat.Spiller {
		return pgstat.Spiller{
			Database: "erp", Client: pgstat.Client{Role: "app"}, Statement: kind, Kind: kind, BytesPerSecond: perSecond * mib,
			Runs: runs, Run: pgstat.Usage{Files: 1, Bytes: max(held, int64(10*perSecond*mib/runs))}, Held: held,
		}
	}
	restore := spiller("SELECT", 200, 30, 0)
	restore.Application = "pg_restore"
	for name, c := range map[string]struct {
		pgstat.Spiller
		severity Severity
		says     string
	}{
		"a storm of short spills": {spiller("SELECT", 200, 100, 0), Warning, "fix spilling"},
		"a few small spills":      {spiller("SELECT", 2, 4, 0), Info, "role app"},
		"one report":              {spiller("SELECT", 20, 1, 0), Info, "role app"},
		"an index build":          {spiller("CREATE INDEX", 200, 1, 2*units.GiB), Info, "maintenance_work_mem"},
		"a restore":               {restore, Info, "pg_restore"},
		"gigabytes":               {spiller("SELECT", 100, 1, 3*units.GiB), Warning, "/data is full in 71s"},
	} {
		now := time.Now()
		s := pgstat.Snapshot{TakenAt: now, Only: "erp", Focus: "erp"}
		s.Spilling.At, s.Spilling.Value = now, pgstat.Spilling{Over: 10 * time.Second, Spillers: []pgstat.Spiller{c.Spiller}}
		s.Disks = pgstat.Reading[[]pgstat.Disk]{At: now, Value: []pgstat.Disk{{Path: "/data", Bytes: pgstat.Gauge{Size: 7 * units.GiB}}}}
		findings := Findings(s)
		i := slices.IndexFunc(findings, func(f Finding) bool { return f.ID == Spilling })
		if i < 0 || findings[i].Severity != c.severity || !strings.Contains(findings[i].Summary+findings[i].Remedy.String(), c.says) {
			t.Errorf("%s: got %+v", name, findings)
		}
	}
}
