package collect

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// These keep up with the sessions that fill a disk, while all sizes are read seldom.
var (
	ramGrowth  = register(schedule.Tick, (*growthReader).inRAM)
	diskGrowth = register(schedule.Slow, (*growthReader).onDisk)
)

type growthReader struct {
	follower files.Follower
	urged    time.Time
}

func (g *growthReader) inRAM(ctx context.Context, r Run) (files.Growth, error) {
	g.follower.InRAM = true
	g.follower.Recount = func() {
		Sessions.In(r.Set).Urge(pgstat.Complete)
		RAMSizes.In(r.Set).Urge(pgstat.Complete)
	}
	return g.follow(ctx, r, RAMSizes)
}

func (g *growthReader) onDisk(ctx context.Context, r Run) (files.Growth, error) {
	return g.follow(ctx, r, DiskSizes)
}

func (g *growthReader) follow(ctx context.Context, r Run, sizes Collector[files.Counts]) (files.Growth, error) {
	layout, err := reachableLayout(ctx, r)
	if err != nil {
		return files.Growth{}, err
	}
	// The file's session may be new, and a costly list of sessions may be many seconds old.
	g.follower.OnNewFile = func() {
		if time.Since(Sessions.Latest(r.Set).At) > 2*time.Second && time.Since(g.urged) > 30*time.Second {
			g.urged = time.Now()
			Sessions.In(r.Set).Urge(pgstat.Complete)
		}
	}
	return g.follower.Follow(ctx, layout, sizes.Latest(r.Set).Value, r.Meter)
}

// grownSizes returns the sizes in RAM and on disk, with what has grown since they were counted.
func grownSizes(set *Set) (inRAM, onDisk pgstat.Reading[files.Counts]) {
	inRAM, onDisk = RAMSizes.Latest(set), DiskSizes.Latest(set)
	inRAM.Value = ramGrowth.Latest(set).OrZero().Over(inRAM.Value)
	onDisk.Value = diskGrowth.Latest(set).OrZero().Over(onDisk.Value)
	return inRAM, onDisk
}
