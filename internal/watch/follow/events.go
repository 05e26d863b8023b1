package follow

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// noDescriptor is ignored by poll.
const noDescriptor = -1

// events are the descriptors through which the kernel wakes the follower.
type events struct {
	stateDir, dataDirs int // inotify
	mountTable         int
	cancelled          int
}

func openEvents() (*events, error) {
	var e events
	var errs [4]error
	e.stateDir, errs[0] = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	e.dataDirs, errs[1] = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	e.mountTable, errs[2] = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	e.cancelled, errs[3] = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err := errors.Join(errs[:]...); err != nil {
		e.close()
		return nil, err
	}
	return &e, nil
}

func (e *events) close() {
	for _, fd := range []int{e.stateDir, e.dataDirs, e.mountTable, e.cancelled} {
		unix.Close(fd)
	}
}

// A directory that cannot be watched is still looked at whenever a pause ends.
func (e *events) watchStateDir(dir string) {
	_, _ = unix.InotifyAddWatch(e.stateDir, dir, unix.IN_MOVED_TO|unix.IN_DELETE)
}

// watchDataDir waits for a pid file, and for a new data directory in place of this one.
func (e *events) watchDataDir(dir string) {
	_, _ = unix.InotifyAddWatch(e.dataDirs, filepath.Dir(dir), unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_MASK_ADD)
	_, _ = unix.InotifyAddWatch(e.dataDirs, dir, unix.IN_CLOSE_WRITE|unix.IN_MASK_ADD)
}

// wait returns true after an event or the end of ctx, and false after the pause.
func (e *events) wait(ctx context.Context, pause time.Duration, servers map[string]*server) bool {
	defer context.AfterFunc(ctx, func() { _, _ = unix.Write(e.cancelled, []byte{1, 0, 0, 0, 0, 0, 0, 0}) })()
	readable := func(fd int) unix.PollFd { return unix.PollFd{Fd: int32(fd), Events: unix.POLLIN} }
	fds := []unix.PollFd{readable(e.cancelled), readable(e.stateDir), {Fd: int32(e.mountTable), Events: unix.POLLPRI}}
	for _, s := range servers {
		fds = append(fds, readable(s.exit))
		if s.now.Postmaster == nil {
			fds = append(fds, readable(e.dataDirs))
		}
	}
	ready, _ := unix.Poll(fds, int(max(0, pause).Milliseconds())+1) // a signal only brings the next pass forward
	drain(e.stateDir)
	drain(e.dataDirs)
	return ready != 0
}

func drain(inotify int) {
	var buffer [4096]byte
	for n := 1; n > 0; {
		n, _ = unix.Read(inotify, buffer[:])
	}
}

// hasExited asks a pidfd.
func hasExited(pidfd int) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return ready != 0
}
