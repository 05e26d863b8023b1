package perf

import "github.com/pgtempest/pgtempest/internal/host/postmaster"

// A family knows which pids are the parent's children. Forks tell it of those that end before /proc could be asked.
type family struct {
	parent int
	pids   map[int]membership
}

// A membership changes when a pid is used again.
type membership struct {
	since       uint64 // by the samples' clock
	before, now bool
}

type fork struct {
	child, parent int
	at            uint64
}

func newFamily(parent int, children []int) *family {
	f := &family{parent, map[int]membership{parent: {now: true}}}
	for _, pid := range children {
		f.pids[pid] = membership{now: true}
	}
	return f
}

func (f *family) forked(event fork) {
	isThread := event.child == event.parent
	old := f.pids[event.child]
	if !isThread && event.at > old.since {
		f.pids[event.child] = membership{event.at, old.now, event.parent == f.parent}
	}
}

func (f *family) has(pid int, at uint64) bool {
	m, known := f.pids[pid]
	if !known { // it is older than the timers, or its fork was lost
		m.now = postmaster.IsChild(pid, f.parent)
		f.pids[pid] = m
	}
	if at < m.since {
		return m.before
	}
	return m.now
}
