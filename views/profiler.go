package views

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

// A profiler holds the profiles that the Profile pane and the wizard share. It takes one at a time.
type profiler struct {
	running bool
	latest  *takenProfile
	// onDisk is the latest with known shares from before setup.
	onDisk *takenProfile
}

type takenProfile struct {
	cpuprofile.Profile
	err error
	at  time.Time
}

// problem is why there are no shares, or "".
func (t *takenProfile) problem() string {
	if t.err != nil {
		return t.err.Error()
	}
	return t.WhyUnknown
}

// ramDiskCount is -1 while it is unknown, or may be changing.
func (s *scene) ramDiskCount() int {
	if !s.Snapshot.RAMDisks.Known() || s.changing != nil {
		return -1
	}
	return len(s.Snapshot.RAMDisks.Value)
}

// sample starts a profile, unless one is under way.
func (s *scene) sample() {
	p, disks := s.profiler, s.ramDiskCount()
	if p.running || s.do.Profile == nil {
		return
	}
	p.running = true
	s.do.Profile(func(profile cpuprofile.Profile, err error) {
		p.running, p.latest = false, &takenProfile{profile, err, s.now()}
		if p.latest.problem() == "" && disks == 0 && s.ramDiskCount() == 0 {
			p.onDisk = p.latest
		}
	})
}

// sampleUnlessRecent keeps an operator who goes through the tabs from sampling each time.
func (s *scene) sampleUnlessRecent(taken *takenProfile) {
	if taken == nil || s.now().Sub(taken.at) > time.Minute {
		s.sample()
	}
}

func (s *scene) sampleBinding() binding {
	return bind("p", "sample again", s.sample).onlyIf(s.do.Profile != nil && !s.profiler.running)
}
