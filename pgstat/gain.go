package pgstat

import "github.com/pgtempest/pgtempest/internal/pg/cpuprofile"

// A Gain is the share of some server time that a remedy is expected to save, from 0 to 1.
type Gain struct{ Low, High float64 }

// Times turns the gain of a part into that of the whole, given the part's share.
func (g Gain) Times(share float64) Gain { return Gain{g.Low * share, g.High * share} }

// Worthwhile reports whether the gain pays for a change to a production server.
func (g Gain) Worthwhile() bool { return (g.Low+g.High)/2 >= 0.1 }

// RAMDiskGain is the share of a database's own time that a RAM disk would save.
// It is unknown if the database did too little to judge.
func (s *Snapshot) RAMDiskGain(database string) (_ Gain, known bool) {
	const leastSessions = 0.02
	its := s.ServerTime.OrZero().In(database)
	if its.Sessions() < leastSessions {
		return Gain{}, false
	}
	share := its.DueTo(cpuprofile.FileSystem).ShareOf(its)
	// A tmpfs costs something too, so a small share shrinks by about half. A large one comes with
	// waits inside the kernel, which no profile shows. The numbers were fitted with make bench-gain.
	low, high := share*min(0.25+1.5*share, 0.75)-0.01, share*min(1+2.5*share, 1.6)+0.02
	return Gain{max(0, low), min(0.9, high)}, true
}
