package autogrow

import "github.com/pgtempest/pgtempest/internal/text/units"

// A share follows the bytes, or the files, that one session holds on a disk that cannot grow.
// It decides whether the session is a runaway.
type share struct {
	held        int64
	least       int64 // since the disk stopped growing, or since the last cancel
	lastStep    int64 // what it held when it last rose by a step that matters
	isRising    bool  // it has just made such a step
	cancelledAt int64 // zero if it was not cancelled, or has given the room back
}

func (s *share) start(held int64) { *s = share{held: held, least: held, lastStep: held} }

func (s *share) observe(held int64, disk gauge) {
	s.held, s.least, s.isRising = held, min(s.least, held), held-s.lastStep > disk.free()/64
	if s.isRising || held < s.lastStep {
		s.lastStep = held
	}
	if held < s.cancelledAt/2 {
		s.cancelledAt = 0
	}
}

func (s *share) cancelled() {
	s.start(s.held)
	s.cancelledAt = s.held
}

// isAboutToFill is true of a fast writer a moment before it becomes a runaway.
func (s *share) isAboutToFill(disk gauge) bool {
	return s.isRising && s.held-s.least > smallShare(disk) && disk.forecast() > disk.limit
}

func smallShare(disk gauge) int64 { return min(disk.limit/32, 256*units.MiB) }

// isRunaway is true of a session that goes on taking room, and has taken more than is left for all the others.
// What it held before does not count. Nor does a small amount, however little is left, unless it follows a cancel.
func (s *share) isRunaway(disk gauge) bool {
	taken, small := s.held-s.least, smallShare(disk)
	if s.cancelledAt > 0 {
		return s.isRising && disk.fill() >= earliestCancelFill && taken > small/4
	}
	return s.isRising && disk.isRunningOut() && taken > max(disk.free(), small)
}
