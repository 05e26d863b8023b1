package overflow

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/safedir"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestGrowthStaysWithinCeilingAndMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := rapid.Int64Range(1, 4096).Draw(t, "set") * mib
		p := policy{set: safedir.Limits{Size: set, Inodes: set / 2048}, ceiling: rapid.Int64Range(1, 1<<36).Draw(t, "ceiling")}
		limits, now := p.set, time.Unix(1e9, 0)
		for range 20 {
			used := safedir.Limits{Size: rapid.Int64Range(0, limits.Size).Draw(t, "bytes"), Inodes: rapid.Int64Range(0, limits.Inodes).Draw(t, "inodes")}
			room := rapid.Int64Range(0, 1<<34).Draw(t, "room")
			now = now.Add(p.pause())
			p.observe(safedir.Tmpfs{Limits: limits, Used: used}, now)
			grown := p.grown(room)
			if grown.Size < limits.Size || grown.Inodes < limits.Inodes || grown.Size > max(set, p.ceiling) || grown.Size%4096 != 0 ||
				grown.Inodes > max(set, p.ceiling)/2048 || grown.Size-limits.Size+(grown.Inodes-limits.Inodes)*inodeCost > room {
				t.Fatalf("from %v to %v", limits, grown)
			}
			limits = grown
		}
	})
}

func TestFindingsGoByWhatADiskCanGrowTo(t *testing.T) {
	for name, c := range map[string]struct {
		used, size, reach int64
		severity          diagnose.Severity
		evidence          string
	}{
		"far from the ceiling": {used: 90, size: 100, reach: 1000, severity: diagnose.Info},
		"near the ceiling":     {used: 820, size: 1000, reach: 1000, severity: diagnose.Critical, evidence: "ceiling of 1000 MiB"},
		"short of memory":      {used: 170, size: 200, reach: 200, severity: diagnose.Critical, evidence: "past 200 MiB"},
	} {
		disks := []pgstat.RAMDisk{{Path: "/d", UsedBytes: c.used * mib, SizeBytes: c.size * mib, FullIn: time.Minute}}
		s := pgstat.Snapshot{RAMDisks: pgstat.Section[[]pgstat.RAMDisk]{At: time.Now(), Value: disks}}
		s.Host = pgstat.Section[pgstat.Host]{At: time.Now(), Value: pgstat.Host{MemoryBytes: 3 * c.size * mib, AvailableBytes: c.size * mib}}
		findings := new(Rules).Findings(s, []Protection{{Path: "/d", Set: 100 * mib, Ceiling: 1000 * mib, Reach: safedir.Limits{Size: c.reach * mib}}})
		var got diagnose.Finding
		for _, got = range findings {
			if got.ID != diagnose.RAMDiskFilling {
				t.Errorf("%s: another rule was misled: %+v", name, got)
			}
		}
		if got.Severity != c.severity || !strings.Contains(strings.Join(got.Evidence, "\n"), c.evidence) || disks[0].SizeBytes != c.size*mib {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
