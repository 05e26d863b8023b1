package autogrow

import "testing"

func TestWhoIsARunaway(t *testing.T) {
	const cancel = -1
	for _, c := range []struct {
		name       string
		held       []int64 // by the session, at each listing
		used, rate int64   // of a disk of 10,000
		want       bool
	}{
		{"it takes more than is left", []int64{7000, 8000, 9100}, 9100, 0, true},
		{"it is small, beside a large holder that is idle", []int64{0, 500, 1200}, 9100, 0, true},
		{"there is still room", []int64{7000, 8000, 8900}, 8900, 0, false},
		{"there is room, but not for long", []int64{4000, 7600}, 7600, 9000, true},
		{"it is fast, and there is much room", []int64{3000, 7000}, 7000, 90000, false},
		{"it held much before", []int64{9000, 9100}, 9100, 0, false},
		{"it took much, and now only a little", []int64{7000, 8900, 8905}, 9100, 0, false},
		{"it takes little of a disk that others have filled", []int64{100, 300}, 9950, 0, false},
		{"it fills and empties a table", []int64{0, 600, 0, 600, 0, 600}, 9100, 0, false},
		{"it goes on after a cancel", []int64{4000, 7600, cancel, 7700}, 7700, 0, true},
		{"it does small work after a cancel", []int64{7000, 9100, cancel, 9130}, 9130, 0, false},
		{"it has given the room back", []int64{7000, 9100, cancel, 10, 200}, 9100, 0, false},
	} {
		disk := gauge{used: c.used, limit: 10000, rate: float64(c.rate)}
		var s share
		s.start(c.held[0])
		for _, held := range c.held[1:] {
			if held == cancel {
				s.cancelled()
			} else {
				s.observe(held, disk)
			}
		}
		if s.isRunaway(disk) != c.want {
			t.Errorf("%s: it is a runaway: %v", c.name, !c.want)
		}
	}
}
