package autogrow

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
)

func TestGrowthStaysWithinCeilingAndMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := rapid.Int64Range(1, 4096).Draw(t, "set") * mib
		p := policy{sizing: sizing{set: safedir.Limits{Size: set, Inodes: set / 2048}, ceiling: rapid.Int64Range(1, 1<<36).Draw(t, "ceiling")}}
		limits, now := p.set, time.Unix(1e9, 0)
		for range 20 {
			used := safedir.Limits{Size: rapid.Int64Range(0, limits.Size).Draw(t, "bytes"), Inodes: rapid.Int64Range(0, limits.Inodes).Draw(t, "inodes")}
			spare := rapid.Int64Range(0, 1<<34).Draw(t, "spare")
			now = now.Add(p.pause())
			p.observe(safedir.Tmpfs{Limits: limits, Used: used}, now)
			grown := p.grown(spare)
			if grown.Size < limits.Size || grown.Inodes < limits.Inodes || grown.Size > max(set, p.ceiling) || grown.Size%4096 != 0 ||
				grown.Inodes > max(set, p.ceiling)/2048 || grown.Size-limits.Size+(grown.Inodes-limits.Inodes)*protection.InodeCost > spare {
				t.Fatalf("from %v to %v", limits, grown)
			}
			limits = grown
		}
	})
}
