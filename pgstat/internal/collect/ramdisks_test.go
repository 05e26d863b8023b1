package collect

import (
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

func TestTimeToFull(t *testing.T) {
	now := time.Now()
	forecast := func(bytes, inodes func(i int64) int64) time.Duration {
		var f fill
		var disk pgstat.RAMDisk
		for i := range int64(11) {
			disk = pgstat.RAMDisk{SizeBytes: 1000, UsedBytes: bytes(i), Inodes: 100, InodesUsed: inodes(i)}
			f.forecast(&disk, now.Add(time.Duration(i)*time.Second))
		}
		return disk.FullIn.Round(time.Second)
	}
	flat, rising := func(int64) int64 { return 50 }, func(i int64) int64 { return 5 * i }
	got := []time.Duration{
		forecast(flat, flat), forecast(rising, flat), forecast(rising, rising), forecast(func(i int64) int64 { return i%2*90 + i }, flat),
	}
	if want := []time.Duration{0, 190 * time.Second, 10 * time.Second, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
