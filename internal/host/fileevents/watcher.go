// Package fileevents asks the kernel what happens to files, without slowing those who use them.
//
// A [Watcher] (inotify) gives events in their exact order, and needs no privilege. [Writes]
// (fanotify) tells which files of a whole file system are written or truncated. Neither keeps a file system from
// being unmounted.
//
// Neither subscribes to the writes in a directory. To set that up, the kernel walks every name that it
// has cached there, holding a lock that all backends need. After a day of churn there are millions.
package fileevents

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// An Op is a set of things that happened to a file.
type Op uint32

// The kinds of event.
const (
	Created  Op = unix.IN_CREATE
	Deleted  Op = unix.IN_DELETE
	Opened   Op = unix.IN_OPEN
	Read     Op = unix.IN_ACCESS
	Modified Op = unix.IN_MODIFY      // written or truncated
	Closed   Op = unix.IN_CLOSE_WRITE // by somebody who could have written it
)

// ErrOverflow says that the kernel's queue was full, so that events were lost.
var ErrOverflow = errors.New("there are more file events than the kernel can queue")

// A Watch identifies a directory or file that is watched.
type Watch int32

// A Watcher collects events in the kernel until they are asked for.
type Watcher struct {
	fd     int
	buffer []byte
}

// NewWatcher returns a watcher that watches nothing yet.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("cannot watch files (see fs.inotify.max_user_instances): %w", err)
	}
	return &Watcher{fd, make([]byte, 32<<10)}, nil
}

// Close ends all watches.
func (w *Watcher) Close() { _ = unix.Close(w.fd) }

// AddDir watches for files being [Created] and [Deleted]. The same directory gives the same Watch.
func (w *Watcher) AddDir(path string) (Watch, error) {
	return w.add(path, uint32(Created|Deleted)|unix.IN_ONLYDIR)
}

// AddFile watches for one file being [Opened], [Read], [Modified] and [Closed]. The kernel merges equal events that follow each other.
func (w *Watcher) AddFile(path string) (Watch, error) {
	return w.add(path, uint32(Opened|Read|Modified|Closed)|unix.IN_DONT_FOLLOW)
}

func (w *Watcher) add(path string, mask uint32) (Watch, error) {
	watch, err := unix.InotifyAddWatch(w.fd, path, mask)
	if errors.Is(err, unix.ENOSPC) {
		err = errors.New("fs.inotify.max_user_watches is too low")
	}
	return Watch(watch), err
}

// Remove ends a watch, unless it has ended with its file.
func (w *Watcher) Remove(watch Watch) { _, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) }

// Wait returns when there is an event, here or in also, which may be nil, or the time is over. Events carry no time,
// so it gives the moment at which the kernel woke it. On a busy host that is milliseconds before it runs again.
func (w *Watcher) Wait(longest time.Duration, also *Writes) (woken time.Time) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stats, err := unix.Open("/proc/thread-self/schedstat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(stats)
	}
	queues := []unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}}
	if also != nil {
		queues = append(queues, unix.PollFd{Fd: int32(also.fd), Events: unix.POLLIN})
	}
	before := timeInRunQueue(stats)
	_, _ = unix.Poll(queues, int(longest.Milliseconds())+1) // a signal only ends it early
	return time.Now().Add(before - timeInRunQueue(stats))
}

// timeInRunQueue is zero where the kernel does not count it.
func timeInRunQueue(schedstat int) time.Duration {
	var text [64]byte
	n, _ := unix.Pread(schedstat, text[:], 0)
	var running, waiting time.Duration
	_, _ = fmt.Sscan(string(text[:max(n, 0)]), &running, &waiting)
	return waiting
}

// Drain passes on the events so far. The name is empty for a watched file, and is valid only during the call.
func (w *Watcher) Drain(visit func(watch Watch, op Op, name []byte)) (err error) {
	const maskAt, lengthAt, nameAt = 4, 12, unix.SizeofInotifyEvent
	failure := drain(w.fd, w.buffer, func(events []byte) []byte {
		mask, end := binary.NativeEndian.Uint32(events[maskAt:]), nameAt+binary.NativeEndian.Uint32(events[lengthAt:])
		if mask&unix.IN_Q_OVERFLOW != 0 {
			err = ErrOverflow
		} else if op := Op(mask) & (Created | Deleted | Opened | Read | Modified | Closed); op != 0 {
			visit(Watch(binary.NativeEndian.Uint32(events)), op, untilNUL(events[nameAt:end]))
		}
		return events[end:]
	})
	return errors.Join(failure, err)
}

// drain reads a queue. It stops at the first read that is not full, since under load the queue is never empty.
func drain(fd int, buffer []byte, takeOne func(events []byte) (rest []byte)) error {
	const longestEvent = 512
	for {
		n, err := unix.Read(fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		if err != nil {
			return err
		}
		for events := buffer[:n]; len(events) > 0; {
			events = takeOne(events)
		}
		if n < len(buffer)-longestEvent {
			return nil
		}
	}
}

func untilNUL(padded []byte) []byte {
	name, _, _ := bytes.Cut(padded, []byte{0})
	return name
}
