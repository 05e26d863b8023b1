package files

import (
	"encoding/binary"
	"fmt"
	"os"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// BenchmarkCount times a scan in turns with a loop of only the system calls that it needs.
func BenchmarkCount(b *testing.B) {
	const files = 500_000
	for _, place := range []string{"disk", "tmpfs"} {
		dir := pgtest.Folder(b).Path + "/files"
		pgtest.Must(b, os.Mkdir(dir, 0o700))
		if place == "tmpfs" {
			pgtest.Must(b, unix.Mount("tmpfs", dir, "tmpfs", 0, "nr_inodes=1m"))
		}
		for i := range files {
			pgtest.Must(b, unix.Mknod(fmt.Sprintf("%s/t%d_%d", dir, i%300, 1<<30+i), unix.S_IFREG|0o600, 0))
		}
		unix.Sync()
		for _, sizes := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/sizes=%v", place, sizes), func(b *testing.B) {
				var ours, bare time.Duration
				for b.Loop() {
					began := time.Now()
					got, err := (&dirScan{path: dir, meter: &schedule.Meter{}, sizes: sizes}).run(b.Context(), DatabaseDir{}, time.Now())
					between := time.Now()
					if entries := bareLoop(b, dir, sizes); err != nil || got.Total.Files != files || entries != files+2 {
						b.Fatalf("%d and %d files, %v", got.Total.Files, entries, err)
					}
					ours, bare = ours+between.Sub(began), bare+time.Since(between)
				}
				b.ReportMetric(bare.Seconds()*1000/float64(b.N), "bare-ms")
				b.ReportMetric(float64(ours)/float64(bare), "x-bare")
			})
		}
	}
}

func bareLoop(b *testing.B, dir string, stat bool) (entries int) {
	fd, err := unix.Open(dir, unix.O_DIRECTORY, 0)
	pgtest.Must(b, err)
	defer unix.Close(fd)
	buffer := make([]byte, 32<<10)
	var result unix.Stat_t
	for {
		n, err := unix.Getdents(fd, buffer)
		if pgtest.Must(b, err); n == 0 {
			return entries
		}
		for at := 0; at < n; at += int(binary.NativeEndian.Uint16(buffer[at+16:])) {
			if entries++; stat {
				_, _, _ = unix.Syscall6(unix.SYS_NEWFSTATAT, uintptr(fd), uintptr(unsafe.Pointer(&buffer[at+19])), uintptr(unsafe.Pointer(&result)),
					unix.AT_SYMLINK_NOFOLLOW, 0, 0)
			}
		}
	}
}
