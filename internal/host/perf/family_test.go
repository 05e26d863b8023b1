package perf

import "testing"

func TestAPidThatIsUsedAgainChangesSides(t *testing.T) {
	const parent, stranger, pid = 1 << 30, 1<<30 + 1, 1<<30 + 2
	f := newFamily(parent, []int{pid})
	// CPUs are read in turn, so an older fork can come later.
	for _, event := range []fork{{pid, stranger, 100}, {pid, parent, 50}, {pid, pid, 150}} {
		f.forked(event)
	}
	if !f.has(pid, 99) || f.has(pid, 101) || f.has(stranger, 101) || !f.has(parent, 101) {
		t.Errorf("%+v", f.pids)
	}
	f.forked(fork{pid, parent, 200})
	if f.has(pid, 199) || !f.has(pid, 201) {
		t.Errorf("%+v", f.pids)
	}
}
