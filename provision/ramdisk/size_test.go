package ramdisk

import (
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

func TestProposedSize(t *testing.T) {
	const mib, gib = units.MiB, units.GiB
	for _, c := range []struct {
		used, sessions, memory, available, want int64
		because                                 string
	}{
		{0, 0, 64 * gib, 32 * gib, gib, "1 GiB leaves room"},
		{800 * mib, 0, 512 * gib, 300 * gib, 2432 * mib, "three times"},
		{10 * gib, 0, 16 * gib, 15 * gib, 4 * gib, "a quarter of all"},
		{10 * gib, 0, 16 * gib, gib, 512 * mib, "a quarter of all"},
		{10 * gib, 3 * gib, 16 * gib, 7 * gib, 2 * gib, "sessions keep 3 GiB"},
		{0, 0, 128 * mib, 0, 64 * mib, "a quarter of all"},
	} {
		got, reason := proposedSize(c.used, c.sessions, memory.Reading{Total: c.memory, Available: c.available})
		if got != c.want || !strings.Contains(reason, c.because) {
			t.Errorf("%+v: got %d, since %s", c, got, reason)
		}
	}
}
