package collect

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/perf"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/servertime"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// Profile samples the server's stacks for a moment, once the server is busy enough to judge.
// That is done for a thorough snapshot, again if its load then grows much, and after [Set.WantProfile].
var Profile = register(schedule.Tick, (*profiler).read)

// WantProfile asks for a profile, unless there is one that still counts.
func (s *Set) WantProfile() { s.profileWanted.Store(true) }

// GiveProfile hands over a profile that somebody else has just taken.
func (s *Set) GiveProfile(p cpuprofile.Profile) { s.givenProfile.Store(&p) }

type profiler struct {
	thorough     bool
	began        time.Time // of the last one, as are the figures
	cores, churn float64
}

func (p *profiler) read(ctx context.Context, r Run) (servertime.Profile, error) {
	const length, leastCores, leastChurn = 2500 * time.Millisecond, 0.1, 20
	if given := r.givenProfile.Swap(nil); given != nil {
		p.began = time.Now().Add(-given.Length)
		return p.byPool(*given, Sessions.Latest(r.Set).Value), nil
	}
	p.thorough = p.thorough || r.Effort == pgstat.Thorough
	wanted := r.profileWanted.Swap(false) && time.Since(p.began) >= servertime.ProfileLasts
	if !wanted && !p.thorough {
		return nil, schedule.ErrNoNews
	}
	spent := ServerTime.Latest(r.Set).OrZero()
	grew := spent.latestCores >= 2*p.cores || allChurn(r) >= max(leastChurn, 3*p.churn)
	if spent.latestCores < leastCores || !wanted && !grew {
		return nil, schedule.ErrNoNews
	}
	p.began = time.Now()
	if err := perf.Check(); err != nil {
		p.thorough = false
		return nil, err
	}
	r.Allow(time.Minute)
	taken, err := cpuprofile.Of(ctx, spent.postmaster, length)
	debug.FreeOSMemory() // the symbols take about as much as the rest of the program
	p.cores, p.churn = taken.UserCores+taken.KernelCores, allChurn(r)
	if err == nil && taken.WhyUnknown != "" {
		err = errors.New(taken.WhyUnknown)
	}
	if err != nil {
		return nil, err
	}
	return p.byPool(taken, Sessions.Latest(r.Set).Value), nil
}

func allChurn(r Run) (sum float64) {
	for _, churn := range FileChurn.Latest(r.Set).OrZero().ByDatabase {
		sum += churn.PerSecond()
	}
	return sum
}

func (p *profiler) byPool(taken cpuprofile.Profile, list sessions.List) servertime.Profile {
	pools, lives := map[int32]servertime.Pool{}, Index(list.All.Backends, func(b slots.Backend) int32 { return b.PID })
	for _, b := range list.Sessions {
		pools[b.PID] = servertime.PoolOf(b, p.began)
	}
	byPool := servertime.Profile{}
	for pid, counts := range taken.Processes {
		pool, isSession := pools[int32(pid)]
		if _, listed := lives[int32(pid)]; isSession || !listed {
			byPool[pool] = byPool[pool].Plus(*counts)
		}
	}
	return byPool
}
