package autogrow

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// BenchmarkRate takes an empty RAM disk to four times its size at ever higher
// rates, and reports the share of runs that met a full disk.
func BenchmarkRate(b *testing.B) {
	for _, size := range []int64{4 * mib, 16 * mib, 64 * mib} {
		b.Run(fmt.Sprintf("%dMiB/unprotected", size/mib), func(b *testing.B) { fillAtRate(b, size, 100e6, size) })
		for rate := 100e6; rate <= 6400e6; rate *= 2 {
			b.Run(fmt.Sprintf("%dMiB/%.0fMBps", size/mib, rate/1e6), func(b *testing.B) { fillAtRate(b, size, rate, 8*size) })
		}
	}
}

func fillAtRate(b *testing.B, size int64, rate float64, ceiling int64) {
	var failed, written, seconds float64
	r := newRig(b, size)
	for b.Loop() {
		pgtest.Must(b, safedir.Remount(r.path, safedir.Limits{Size: size, Inodes: size / 2048}))
		g := r.grower(ceiling)
		g.readMemory = readMemory
		stop := r.protect(g)
		time.Sleep(rand.N(longestPause)) // a load begins at any moment between two measurements
		began := time.Now()
		bytes, err := allocate(r.path+"/t1_1", 4*size, rate)
		written, seconds = written+float64(bytes), seconds+time.Since(began).Seconds()
		if err != nil {
			failed++
		}
		stop()
		pgtest.Must(b, os.Remove(r.path+"/t1_1"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(failed/float64(b.N), "failed/run")
	b.ReportMetric(written/seconds/1e6, "MB/s")
}

// allocate takes space with fallocate, which is faster than a server can write.
func allocate(path string, size int64, rate float64) (done int64, err error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	const chunk = 256 << 10
	for began := time.Now(); done < size && err == nil; done += chunk {
		time.Sleep(time.Until(began.Add(time.Duration(float64(done) / rate * float64(time.Second)))))
		err = unix.Fallocate(int(file.Fd()), 0, done, chunk)
	}
	return done, err
}

// BenchmarkIdle is the share of a core that a grower takes while nothing happens, beside that of no grower.
func BenchmarkIdle(b *testing.B) {
	cpu := func() float64 {
		var usage unix.Rusage
		pgtest.Must(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	}
	for _, size := range []int64{0, 64 * mib, 1024 * mib} {
		b.Run(fmt.Sprintf("%dMiB", size/mib), func(b *testing.B) {
			if size > 0 {
				r := newRig(b, size)
				g := r.grower(8 * size)
				g.readMemory = readMemory
				r.protect(g)
			}
			before := cpu()
			for b.Loop() {
				time.Sleep(time.Second)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(cpu()-before)/b.Elapsed().Seconds(), "%core")
		})
	}
}

// BenchmarkRunaway lets a real session fill a RAM disk that may not grow, at ever higher rates, until the server
// can write no faster. It reports the share of runs in which a statement of the others failed, and the least room that was left.
func BenchmarkRunaway(b *testing.B) {
	for _, size := range []int64{128 * mib, 32 * mib} {
		for _, name := range slices.Sorted(maps.Keys(runaways)) {
			for _, rate := range []float64{100e6, 250e6, 10e9} {
				b.Run(fmt.Sprintf("%dMiB/%s/%.0fMBps", size/mib, name, rate/1e6), func(b *testing.B) { runAway(b, size, runaways[name], rate) })
			}
		}
	}
}

func runAway(b *testing.B, size int64, run runaway, rate float64) {
	r, c := clusterRig(b, size)
	r.protect(r.grower(0))
	session := c.Admin()
	var failed, seconds float64
	left := size
	for b.Loop() {
		session.Exec("CREATE TEMP TABLE big (filler text)")
		others, took := startOthers(b, c), make(chan time.Duration)
		go func() { took <- timeToFill(r.path, size/8, size/8+size/2) }()
		run(session, rate)
		seconds += (<-took).Seconds()
		if len(others.finish(b)) > 0 {
			failed++
		}
		disk, _ := safedir.StatTmpfs(r.path)
		left = min(left, disk.Size-disk.Used.Size)
		session.Exec("DROP TABLE big")
		pgtest.Until(b, "the detour has ended", func() bool { return isInRAM(session) })
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(failed/float64(b.N), "failed/run")
	b.ReportMetric(float64(left/mib), "MiB-left")
	b.ReportMetric(float64(size/2)*float64(b.N)/seconds/1e6, "MB/s")
}

// timeToFill returns how long the use of a disk takes to rise from one level to another.
func timeToFill(path string, from, to int64) time.Duration {
	reach := func(level int64) time.Time {
		for disk := (safedir.Tmpfs{}); disk.Used.Size < level; time.Sleep(time.Millisecond) {
			disk, _ = safedir.StatTmpfs(path)
		}
		return time.Now()
	}
	began := reach(from)
	return reach(to).Sub(began)
}
