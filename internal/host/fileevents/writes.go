package fileevents

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Writes notes the files that are touched in some directories. The kernel merges the events
// of one file and process, so the cost of reading them does not depend on how much is written.
type Writes struct {
	fd   int
	dirs map[string]int // indexes, by the file system's id and the directory's handle, as an event spells them
}

// WatchWrites begins to note writes. It needs CAP_SYS_ADMIN and Linux 5.13. It adds a
// little to every write on the directories' file systems, so close it after a second or so.
func WatchWrites(dirs []string) (*Writes, error) {
	// This came with 5.13. Earlier kernels search their whole queue at every write, and cannot watch a tmpfs.
	if _, err := os.Stat("/proc/sys/fs/fanotify"); err != nil {
		return nil, errors.ErrUnsupported
	}
	fd, err := unix.FanotifyInit(unix.FAN_CLOEXEC|unix.FAN_NONBLOCK|unix.FAN_REPORT_DFID_NAME, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	w, marked := &Writes{fd, make(map[string]int, len(dirs))}, map[unix.Fsid]bool{}
	for i, dir := range dirs {
		if err := w.add(i, dir, marked); err != nil && !errors.Is(err, unix.ENOENT) {
			w.Close()
			return nil, err
		}
	}
	return w, nil
}

func (w *Writes) add(index int, dir string, marked map[unix.Fsid]bool) error {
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
	w.dirs[string(append(key, handle.Bytes()...))] = index
	if marked[fs.Fsid] {
		return nil
	}
	marked[fs.Fsid] = true
	return unix.FanotifyMark(w.fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, uint64(Created|Deleted|Modified|Closed), unix.AT_FDCWD, dir)
}

// Close stops the noting.
func (w *Writes) Close() { _ = unix.Close(w.fd) }

// Drain passes on the files touched so far, each with the index of its directory. A file
// may come more than once. The name is valid only during the call.
func (w *Writes) Drain(visit func(dir int, op Op, name []byte)) (err error) {
	// Offsets in struct fanotify_event_metadata, and in the fanotify_event_info_fid that follows it.
	const maskAt, fsidAt, handleSizeAt, handleAt = 8, 28, 36, 44
	failure := drain(w.fd, make([]byte, 32<<10), func(events []byte) []byte {
		mask, end := binary.NativeEndian.Uint64(events[maskAt:]), binary.NativeEndian.Uint32(events)
		if mask&unix.FAN_Q_OVERFLOW != 0 {
			err = ErrOverflow
		} else if end > handleAt {
			nameAt := handleAt + binary.NativeEndian.Uint32(events[handleSizeAt:])
			if dir, ok := w.dirs[string(events[fsidAt:nameAt])]; ok {
				visit(dir, Op(mask), untilNUL(events[nameAt:end]))
			}
		}
		return events[end:]
	})
	return errors.Join(failure, err)
}
