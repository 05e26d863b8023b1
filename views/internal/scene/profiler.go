package scene

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// A Profiler holds the profiles that the Profile pane and the wizard share. It takes one at a time.
type Profiler struct {
	Running bool
	Latest  *TakenProfile
	// OnDisk is the latest with known shares from before setup.
	OnDisk *TakenProfile
}

// A TakenProfile is a profile, or the failure to take one.
type TakenProfile struct {
	cpuprofile.Profile
	Err error
	At  time.Time
}

// Problem is why there are no shares, or "".
func (t *TakenProfile) Problem() string {
	if t.Err != nil {
		return t.Err.Error()
	}
	return t.WhyUnknown
}

// RAMDiskCount is -1 while it is unknown, or may be changing.
func (s *Scene) RAMDiskCount() int {
	if !s.Snapshot.RAMDisks.Known() || s.changing != nil {
		return -1
	}
	return len(s.Snapshot.RAMDisks.Value)
}

// Sample starts a profile, unless one is under way.
func (s *Scene) Sample() {
	p, disks := s.Profiler, s.RAMDiskCount()
	if p.Running || s.Do.Profile == nil {
		return
	}
	p.Running = true
	s.Do.Profile(func(profile cpuprofile.Profile, err error) {
		p.Running, p.Latest = false, &TakenProfile{profile, err, s.Now()}
		if p.Latest.Problem() == "" && disks == 0 && s.RAMDiskCount() == 0 {
			p.OnDisk = p.Latest
		}
	})
}

// SampleUnlessRecent keeps an operator who goes through the tabs from sampling each time.
func (s *Scene) SampleUnlessRecent(taken *TakenProfile) {
	if taken == nil || s.Now().Sub(taken.At) > time.Minute {
		s.Sample()
	}
}

// SampleBinding takes a new profile.
func (s *Scene) SampleBinding() input.Binding {
	return input.Bind("p", "sample again", s.Sample).OnlyIf(s.Do.Profile != nil && !s.Profiler.Running)
}

// SamplingNow stands in for a profile that is being taken.
const SamplingNow = "Sampling the server for a few seconds…"
