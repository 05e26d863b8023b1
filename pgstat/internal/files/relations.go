package files

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// segmentBytes is where a relation goes on in another file.
const segmentBytes = 1 << 30

// A Relation is a table or index whose files are named after its oid.
type Relation struct {
	OID   uint32
	Index bool
}

// RelationBytes measures a table and what belongs to it, in a database's default tablespace: the table's rows, which
// come first, and all together. It reports false if their files are not there, as after VACUUM FULL or REINDEX,
// which leave an index's old file empty or remove it.
func (l Layout) RelationBytes(database, tablespace uint32, relations []Relation) (heap, total int64, ok bool) {
	const defaultTablespace = 1663
	roots, _ := l.listings.roots() // without them, the directory is not found
	i := slices.IndexFunc(roots, func(r root) bool {
		return r.tablespace == tablespace || r.tablespace == 0 && tablespace == defaultTablespace
	})
	if i < 0 {
		return 0, 0, false
	}
	path := l.Process.Path(roots[i].path + "/" + strconv.FormatUint(uint64(database), 10))
	dir, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, 0, false
	}
	defer unix.Close(dir)
	sizeOf := func(name string) int64 {
		var stat unix.Stat_t
		_ = unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) // a missing file is an empty one
		return stat.Size
	}
	for i, relation := range relations {
		name := strconv.FormatUint(uint64(relation.OID), 10)
		size := sizeOf(name)
		if size == 0 && relation.Index {
			return 0, 0, false
		}
		for segment := int64(1); size == segment*segmentBytes; segment++ {
			size += sizeOf(name + "." + strconv.FormatInt(segment, 10))
		}
		if i == 0 {
			heap = size
		}
		if size > 0 && !relation.Index {
			size += sizeOf(name+"_fsm") + sizeOf(name+"_vm")
		}
		total += size
	}
	return heap, total, true
}

// A Measured is the files of one relation. Modified is zero if it has none.
type Measured struct {
	Bytes    int64
	Modified time.Time
}

// MeasureRelations takes paths as pg_relation_filepath gives them, and takes no lock. If the files cannot
// be read from here, it asks the server. It reports false if this role may not do that either.
func (l Layout) MeasureRelations(
	ctx context.Context, conn *connect.Conn, paths []string,
) (measured map[string]Measured, known bool, err error) {
	stat := l.statFiles
	if l.Process.PID == 0 {
		if rights, err := RightsOf(ctx, conn); err != nil || !rights.List {
			return nil, false, err
		}
		stat = func(paths []string) ([]Measured, error) { return statBySQL(ctx, conn, paths) }
	}
	measured = make(map[string]Measured, len(paths))
	for segment := 0; len(paths) > 0; segment++ {
		suffixes := []string{"." + strconv.Itoa(segment)}
		if segment == 0 {
			suffixes = []string{"", "_fsm", "_vm"}
		}
		var names, full []string
		for _, path := range paths {
			for _, suffix := range suffixes {
				names = append(names, path+suffix)
			}
		}
		files, err := stat(names)
		if err != nil {
			return nil, false, err
		}
		for i, file := range files {
			path := paths[i/len(suffixes)]
			sum := Measured{measured[path].Bytes + file.Bytes, measured[path].Modified}
			if file.Modified.After(sum.Modified) {
				sum.Modified = file.Modified
			}
			measured[path] = sum
			if file.Bytes == segmentBytes {
				full = append(full, path)
			}
		}
		paths = full
	}
	return measured, true, nil
}

func (l Layout) statFiles(paths []string) ([]Measured, error) {
	files := make([]Measured, len(paths))
	for i, path := range paths {
		path = l.Process.DataDir + "/" + path
		// A tablespace's link must be followed in the server's view of the mounts, not in ours.
		if parts := strings.SplitN(paths[i], "/", 3); len(parts) == 3 && parts[0] == "pg_tblspc" {
			oid, _ := ParseOID(parts[1])
			path = l.Locations[oid] + "/" + parts[2]
		}
		if info, err := os.Lstat(l.Process.Path(path)); err == nil { // most forks have no file
			files[i] = Measured{info.Size(), info.ModTime()}
		}
	}
	return files, nil
}
