package pgstat

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// growthSources keep up with the sessions that fill a disk, while all sizes are read seldom.
type growthSources struct{ ramGrowth, diskGrowth source[files.Growth] }

func (s *sources) planGrowth(to *schedule.Schedule) {
	follow := func(follower files.Follower, sizes *source[files.Counts]) func(context.Context, *pace.Meter) (files.Growth, error) {
		// The file's session may be new, and a costly list of sessions may be many seconds old.
		var urged time.Time
		follower.OnNewFile = func() {
			if time.Since(s.sessions.Latest().At) > 2*time.Second && time.Since(urged) > 30*time.Second {
				urged = time.Now()
				s.sessions.Urge()
			}
		}
		return func(ctx context.Context, meter *pace.Meter) (files.Growth, error) {
			layout, err := s.layout.Require(ctx)
			if err != nil || layout.Unreachable != nil {
				return files.Growth{}, nil //nolint:nilerr // the sizes report it
			}
			return follower.Follow(ctx, layout, sizes.Latest().Value, meter)
		}
	}
	recount := func() {
		s.sessions.Urge()
		s.ramSizes.Urge()
	}
	s.ramGrowth.Add(to, cadence{Share: 0.1 * percent}, follow(files.Follower{InRAM: true, Recount: recount}, &s.ramSizes))
	s.diskGrowth.Add(to, cadence{Share: 0.03 * percent, Ticks: 2}, follow(files.Follower{}, &s.diskSizes))
}

// grown returns the sizes in RAM and on disk, with what has grown since they were counted.
func (g *growthSources) grown(inRAM, onDisk files.Counts) (_, _ files.Counts) {
	return reading(latest(&g.ramGrowth)).Value.Over(inRAM), reading(latest(&g.diskGrowth)).Value.Over(onDisk)
}
