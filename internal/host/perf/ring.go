package perf

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// stackBytes is enough for a statement that PL/pgSQL runs. The kernel copies only the part that is in use.
const stackBytes = 32000

var errNoMemory = errors.New("the kernel gives no locked memory for the samples: run it as root, or raise ulimit -l")

// A ring is the buffer into which the kernel writes one CPU's records.
type ring struct {
	fd        int
	mapping   []byte
	control   *unix.PerfEventMmapPage
	data      []byte
	forksRead uint64
	wrapped   []byte // holds a record that goes past the end of data
}

func openTimer(cpu, rate int) (fd int, err error) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Size: unix.PERF_ATTR_SIZE_VER5,
		Sample:      uint64(time.Second) / uint64(rate),
		Sample_type: unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_CALLCHAIN,
		Bits:        unix.PerfBitExcludeIdle | unix.PerfBitTask | unix.PerfBitUseClockID, Clockid: unix.CLOCK_MONOTONIC,
	}
	if copiesStacks {
		const bp, sp, ip = 1 << 6, 1 << 7, 1 << 8
		attr.Sample_type |= unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
		attr.Sample_regs_user, attr.Sample_stack_user = bp|sp|ip, stackBytes
	}
	return unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
}

func openRing(cpu, rate int) (*ring, error) {
	fd, err := openTimer(cpu, rate)
	if err != nil {
		return nil, err
	}
	// A quarter of a second or more, if that much may be locked. The size must be a power of two.
	page := os.Getpagesize()
	for size := 1 << bits.Len(uint(rate*stackBytes/4)); size >= 4*stackBytes; size /= 2 {
		mapping, err := unix.Mmap(fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err == nil {
			return &ring{fd: fd, mapping: mapping, control: (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapping[0])), data: mapping[page:]}, nil
		}
	}
	unix.Close(fd)
	return nil, errNoMemory
}

func (r *ring) close() {
	_ = unix.Munmap(r.mapping) // it fails only for an address that was never mapped
	unix.Close(r.fd)
}

func (r *ring) head() uint64       { return atomic.LoadUint64(&r.control.Data_head) }
func (r *ring) tail() uint64       { return atomic.LoadUint64(&r.control.Data_tail) }
func (r *ring) release(end uint64) { atomic.StoreUint64(&r.control.Data_tail, end) }

// walk visits the records of one kind between two positions, and returns the end.
func (r *ring) walk(from, end uint64, kind uint32, visit func(record)) uint64 {
	const header = 8 // records are aligned to it, so it never wraps
	for from < end {
		rest := r.data[from%uint64(len(r.data)):]
		size := int(binary.NativeEndian.Uint16(rest[6:]))
		if binary.NativeEndian.Uint32(rest) == kind {
			if size > len(rest) {
				r.wrapped = append(append(r.wrapped[:0], rest...), r.data[:size-len(rest)]...)
				rest = r.wrapped
			}
			visit(record(rest[header:size]))
		}
		from += uint64(max(size, header))
	}
	return end
}

// A record is laid out as perf_event_open(2) says, without its header.
type record []byte

func (r record) word(i int) uint64 { return binary.NativeEndian.Uint64(r[8*i:]) }
func (r record) pid(i int) int     { return int(int32(binary.NativeEndian.Uint32(r[4*i:]))) }

func (r record) fork() fork                   { return fork{child: r.pid(0), parent: r.pid(1), at: r.word(2)} }
func (r record) lost() int64                  { return int64(r.word(1)) }
func (r record) origin() (pid int, at uint64) { return r.pid(0), r.word(1) }

func (r record) sample(s *Sample) {
	*s = Sample{PID: r.pid(0), Kernel: s.Kernel[:0], User: s.User[:0]}
	const chain = 3
	length, frames := int(r.word(chain-1)), &s.Kernel
	for i := range length {
		switch address := r.word(chain + i); {
		case int64(address) == unix.PERF_CONTEXT_USER:
			frames = &s.User
		case int64(address) < unix.PERF_CONTEXT_MAX || int64(address) > 0:
			*frames = append(*frames, address)
		}
	}
	r = r[8*(chain+length):]
	if !copiesStacks || r.word(0) != unix.PERF_SAMPLE_REGS_ABI_64 {
		return
	}
	s.BP, s.SP, s.IP = r.word(1), r.word(2), r.word(3)
	if room := r.word(4); room > 0 {
		stack := r[8*5:]
		s.Stack = stack[:stack[room:].word(0)]
	}
}
