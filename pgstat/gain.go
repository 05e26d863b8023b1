package pgstat

import "github.com/pgtempest/pgtempest/internal/pg/cpuprofile"

// A Gain is the share of some server time that a remedy is expected to save, from 0 to 1.
type Gain struct{ Low, High float64 }

// Times turns the gain of a part into that of the whole, given the part's share.
func (g Gain) Times(share float64) Gain { return Gain{g.Low * share, g.High * share} }

// Worthwhile reports whether the gain pays for a change to a production server.
func (g Gain) Worthwhile() bool { return g.Low >= 0.02 }

// RAMDiskGain is the share of a database's own time that a RAM disk would save.
// It is unknown if the database did too little to judge.
func (s *Snapshot) RAMDiskGain(database string) (_ Gain, known bool) {
	const leastSessions = 0.02
	its := s.ServerTime.OrZero().In(database)
	if its.Sessions() < leastSessions {
		return Gain{}, false
	}
	share := its.DueTo(cpuprofile.FileSystem).ShareOf(its)
	// A tmpfs costs something too, so a small share may gain nothing. But work on files
	// also brings waits inside the kernel, which no profile shows. The numbers were fitted with make bench-gain.
	low, high := 0.8*(share-0.09), min(2*share+0.04, share+0.25)
	return Gain{max(0, low), min(0.9, high)}, true
}
