// Package perf samples the stacks of one process and its children, with perf_event_open.
//
// It runs a timer on each CPU and drops the samples of other processes. A timer
// for each process would cost a file for each backend, and work at each context switch.
package perf

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// copiesStacks is set for amd64, where many builds have no frame pointers for the kernel to follow.
const copiesStacks = runtime.GOARCH == "amd64"

// A Sample is what one process was doing at one moment. Its slices are reused for the next.
type Sample struct {
	PID int
	// Kernel and User hold code addresses, the innermost first. User is right only for code with frame pointers.
	Kernel, User []uint64
	// IP, SP and BP are the user registers, and Stack is the memory from SP up. They are set only on amd64.
	IP, SP, BP uint64
	Stack      []byte
}

// A Sampler has a running timer on each CPU.
type Sampler struct {
	rings []*ring
	// Lost counts the records that the kernel dropped because they were not read in time.
	Lost int64
}

// Check says why this host does not allow sampling, if it does not.
func Check() error {
	fd, err := openTimer(0, 1)
	if err == nil {
		unix.Close(fd)
	} else if !errors.Is(err, unix.ENODEV) { // else the first CPU is offline
		return explain(err)
	}
	return nil
}

// Start starts the timers.
func Start() (*Sampler, error) {
	cpus, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*") // the pattern is constant
	if len(cpus) == 0 {
		return nil, errors.New("/sys lists no CPU: mount it")
	}
	// A large host gives enough samples at a lower rate. An odd rate does not keep step with other timers.
	const fastest, slowest, forAllCPUs = 299, 19, 2400
	rate := max(slowest, min(fastest, forAllCPUs/len(cpus))) | 1
	s := &Sampler{}
	for _, path := range cpus {
		cpu, _ := strconv.Atoi(strings.TrimPrefix(filepath.Base(path), "cpu")) // the pattern ends in a number
		r, err := openRing(cpu, rate)
		if errors.Is(err, unix.ENODEV) && (len(s.rings) > 0 || path != cpus[len(cpus)-1]) {
			continue // it is offline
		}
		if err != nil {
			s.Close()
			return nil, explain(err)
		}
		s.rings = append(s.rings, r)
	}
	return s, nil
}

// Close stops the timers and frees their memory.
func (s *Sampler) Close() {
	for _, r := range s.rings {
		r.close()
	}
	s.rings = nil
}

// Run passes on the samples of parent and its children until ctx ends. Children lists those that it has now.
func (s *Sampler) Run(ctx context.Context, parent int, children []int, each func(*Sample)) {
	family := newFamily(parent, children)
	ticker := time.NewTicker(40 * time.Millisecond)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
		s.drain(family, each)
	}
}

func (s *Sampler) drain(family *family, each func(*Sample)) {
	// A backend may be forked on one CPU and sampled on another. Its fork is written
	// first, so all the forks that matter are there once the samples' ends are fixed.
	ends := make([]uint64, len(s.rings))
	for i, r := range s.rings {
		ends[i] = r.head()
	}
	for _, r := range s.rings {
		r.forksRead = r.walk(r.forksRead, r.head(), unix.PERF_RECORD_FORK, func(body record) { family.forked(body.fork()) })
	}
	var sample Sample
	for i, r := range s.rings {
		r.walk(r.tail(), ends[i], unix.PERF_RECORD_LOST, func(body record) { s.Lost += body.lost() })
		r.walk(r.tail(), ends[i], unix.PERF_RECORD_SAMPLE, func(body record) {
			if pid, at := body.origin(); family.has(pid, at) {
				body.sample(&sample)
				each(&sample)
			}
		})
		r.release(ends[i])
	}
}

func explain(err error) error {
	status, _ := os.ReadFile("/proc/self/status")                      // without it, the reason is less exact
	paranoid, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid") // a kernel without perf events has none
	filtered := strings.Contains(string(status), "\nSeccomp:\t2")
	switch {
	case errors.Is(err, errNoMemory):
		return err
	case errors.Is(err, unix.EACCES) && os.Geteuid() != 0:
		return fmt.Errorf("sampling needs root while kernel.perf_event_paranoid is %s: run it with sudo", strings.TrimSpace(string(paranoid)))
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("the kernel refuses to sample: kernel.perf_event_paranoid is %s, and this root lacks CAP_PERFMON or is confined. "+
			"Run it on the host itself, outside any container", strings.TrimSpace(string(paranoid)))
	case filtered && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS)):
		return errors.New("a seccomp filter forbids perf_event_open: run it as root on the host itself, outside any container or service")
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV):
		return errors.New("this kernel has no perf events")
	}
	return fmt.Errorf("the kernel refuses to sample (perf_event_open: %w)", err)
}
