package fileevents

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Writes notes the files that are changed in some directories. The kernel merges the events
// of one file and process, so the cost of reading them does not depend on how much is written.
type Writes struct {
	fd              int
	onlyTruncations bool
	buffer          []byte
	dirs            map[string]int // ids, by the file system's id and the directory's handle, as an event spells them
}

// WatchWrites notes every write. It needs CAP_SYS_ADMIN and Linux 5.13. It adds a
// little to every write on the directories' file systems, so close it after a second or so.
func WatchWrites() (*Writes, error) {
	// This came with 5.13. Earlier kernels search their whole queue at every write, and cannot watch a tmpfs.
	if _, err := os.Stat("/proc/sys/fs/fanotify"); err != nil {
		return nil, errors.ErrUnsupported
	}
	fd, err := unix.FanotifyInit(unix.FAN_CLOEXEC|unix.FAN_NONBLOCK|unix.FAN_REPORT_DFID_NAME, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return &Writes{fd: fd, buffer: make([]byte, 32<<10), dirs: map[string]int{}}, nil
}

// WatchTruncations is [WatchWrites] for truncations alone. Nothing is queued for a write, so it may stay open.
func WatchTruncations() (*Writes, error) {
	w, err := WatchWrites()
	if err == nil {
		w.onlyTruncations = true
	}
	return w, err
}

// AddDir has a directory's files reported with an id. The path must lead through the mount that the writers use.
func (w *Writes) AddDir(dir string, id int) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return err
	}
	handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, dir, unix.AT_SYMLINK_FOLLOW)
	if err != nil {
		return err
	}
	var key []byte
	for _, word := range []int32{fs.Fsid.Val[0], fs.Fsid.Val[1], int32(handle.Size()), handle.Type()} {
		key = binary.NativeEndian.AppendUint32(key, uint32(word))
	}
	w.dirs[string(append(key, handle.Bytes()...))] = id
	if w.onlyTruncations {
		// Both are the same event. But a write comes through a mount, which can ignore it, and a truncation comes from the file system.
		const ignore = unix.FAN_MARK_ADD | unix.FAN_MARK_MOUNT | unix.FAN_MARK_IGNORED_MASK | unix.FAN_MARK_IGNORED_SURV_MODIFY
		if err := unix.FanotifyMark(w.fd, ignore, unix.FAN_MODIFY, unix.AT_FDCWD, dir); err != nil {
			return err
		}
	}
	return unix.FanotifyMark(w.fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_MODIFY, unix.AT_FDCWD, dir)
}

// Close stops the noting.
func (w *Writes) Close() { _ = unix.Close(w.fd) }

// Drain passes on the files changed so far, each with the id of its directory. A file
// may come more than once. The name is valid only during the call.
func (w *Writes) Drain(visit func(dir int, name []byte)) (err error) {
	// Offsets in struct fanotify_event_metadata, and in the fanotify_event_info_fid that follows it.
	const maskAt, fsidAt, handleSizeAt, handleAt = 8, 28, 36, 44
	failure := drain(w.fd, w.buffer, func(events []byte) []byte {
		mask, end := binary.NativeEndian.Uint64(events[maskAt:]), binary.NativeEndian.Uint32(events)
		if mask&unix.FAN_Q_OVERFLOW != 0 {
			err = ErrOverflow
		} else if end > handleAt {
			nameAt := handleAt + binary.NativeEndian.Uint32(events[handleSizeAt:])
			if dir, ok := w.dirs[string(events[fsidAt:nameAt])]; ok {
				visit(dir, untilNUL(events[nameAt:end]))
			}
		}
		return events[end:]
	})
	return errors.Join(failure, err)
}
