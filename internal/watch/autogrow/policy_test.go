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
		size, ceiling := rapid.Int64Range(1, 4096).Draw(t, "set")*mib, rapid.Int64Range(1, 1<<36).Draw(t, "ceiling")
		set := safedir.Limits{Size: size, Inodes: size / 2048}
		var p policy
		limits, now := set, time.Unix(1e9, 0)
		for range 20 {
			bytes, inodes := rapid.Int64Range(0, limits.Size).Draw(t, "bytes"), rapid.Int64Range(0, limits.Inodes).Draw(t, "inodes")
			spare := rapid.Int64Range(0, 1<<34).Draw(t, "spare")
			now = now.Add(p.pause())
			p.observe(safedir.Tmpfs{Limits: limits, Used: safedir.Limits{Size: bytes, Inodes: inodes}}, set, now)
			grown := p.grown(protection.CeilingLimits(set, ceiling), spare)
			granted := grown.Size - limits.Size + (grown.Inodes-limits.Inodes)*protection.InodeCost
			if grown.Size < limits.Size || grown.Inodes < limits.Inodes || grown.Size%4096 != 0 ||
				grown.Size > max(size, ceiling) || grown.Inodes > max(size, ceiling)/2048 || granted > spare {
				t.Fatalf("from %v to %v", limits, grown)
			}
			limits = grown
		}
	})
}
