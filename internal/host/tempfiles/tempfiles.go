// Package tempfiles reads PostgreSQL's database directories, which may hold
// millions of names, in constant memory and at the speed of the system calls.
package tempfiles

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Kind is what a file's name says about it.
type Kind int

// The kinds of name in a database directory.
const (
	Other     Kind = iota // PG_VERSION and the like
	Temp                  // t<slot>_<node>[_fork][.segment]
	Permanent             // <node>[_fork][.segment]: a permanent or unlogged relation
)

// A Name is a parsed file name.
type Name struct {
	Kind Kind
	Slot int32  // of the backend that made a Temp file
	Node uint32 // the relfilenode
}

// Parse reads a file name.
func Parse(name []byte) Name {
	parsed := Name{Kind: Permanent}
	if len(name) > 0 && name[0] == 't' {
		slot, rest, ok := leadingNumber(name[1:])
		if !ok || len(rest) == 0 || rest[0] != '_' {
			return Name{}
		}
		parsed, name = Name{Kind: Temp, Slot: int32(slot)}, rest[1:]
	}
	node, rest, ok := leadingNumber(name)
	if !ok || len(rest) > 0 && rest[0] != '_' && rest[0] != '.' {
		return Name{}
	}
	parsed.Node = node
	return parsed
}

// IsMain reports whether a name is that of a relation's first file, and not of a further fork or segment.
func IsMain(name []byte) bool {
	return len(name) > 0 && name[len(name)-1]-'0' <= 9 && bytes.IndexByte(name, '.') < 0
}

func leadingNumber(text []byte) (n uint32, rest []byte, ok bool) {
	i := 0
	for ; i < len(text) && text[i]-'0' <= 9; i++ {
		n = n*10 + uint32(text[i]-'0')
	}
	return n, text[i:], i > 0
}

// An Entry is one file. It is valid only during the call that it is passed to.
type Entry struct {
	Name
	dir  int
	name []byte // followed by a NUL in the directory buffer
}

// FileName returns the entry's name in its directory.
func (e Entry) FileName() string { return string(e.name) }

// Stat measures the file. It reports false if the file has vanished since it was listed.
func (e Entry) Stat() (size int64, modified time.Time, ok bool) {
	var stat unix.Stat_t
	// unix.Fstatat would allocate a copy of every name, to add the NUL that is already there.
	_, _, errno := unix.Syscall6(unix.SYS_NEWFSTATAT, uintptr(e.dir), uintptr(unsafe.Pointer(&e.name[0])),
		uintptr(unsafe.Pointer(&stat)), unix.AT_SYMLINK_NOFOLLOW, 0, 0)
	if errno != 0 {
		return 0, time.Time{}, false
	}
	return stat.Size, time.Unix(stat.Mtim.Unix()), true
}

// Each calls visit for every temp and permanent file in dir. A directory that
// does not exist has none.
func Each(ctx context.Context, dir string, visit func(Entry)) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)

	const lengthAt, nameAt = 16, 19 // offsets in struct linux_dirent64
	buffer := make([]byte, 32<<10)
	for ctx.Err() == nil {
		n, err := unix.Getdents(fd, buffer)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, fs.ErrNotExist), err == nil && n == 0:
			return nil
		case err != nil:
			return &fs.PathError{Op: "read", Path: dir, Err: err}
		}
		for records := buffer[:n]; len(records) > 0; {
			length := binary.NativeEndian.Uint16(records[lengthAt:])
			name := records[nameAt:length]
			name, records = name[:bytes.IndexByte(name, 0)], records[length:]
			if parsed := Parse(name); parsed.Kind != Other {
				visit(Entry{parsed, fd, name})
			}
		}
	}
	return ctx.Err()
}
