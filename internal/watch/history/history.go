// Package history records snapshots, and reads them back on any machine.
//
// A recording is a directory of segments. Each covers five minutes at most, is
// named after its first moment and can be read alone, so finding a moment means
// listing the directory and decoding one small file. If a finding began during a
// segment, a file beside the segment lists the moments at which one did.
//
// A recording holds each statement's kind, and no text of it unless [Recorder.KeepShapes]
// is set. It grows by less than 50 MB a day whatever the server does: see [budget].
package history

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Sample is one recorded moment. Read back, its times are rounded to the
// second, its fractions to three figures, and long lists are cut short. The age
// of a section tells when it was last recorded.
type Sample struct {
	Snapshot pgstat.Snapshot
	Findings []diagnose.Finding
	// SessionsLeftOut is how many more sessions there were than were recorded.
	SessionsLeftOut int
}

const parentName = "history"

// Dir returns the directory for the recording of one database of one server, or of all if the address names none.
func Dir(stateDir string, address connect.Address) string {
	host := address.Host
	if filepath.IsAbs(host) || slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, host) {
		host = "local"
	}
	name := url.PathEscape(fmt.Sprintf("%s-%d", host, address.Port))
	if address.Database != "" {
		name += "-" + url.PathEscape(address.Database)
	}
	if longest := 200; len(name) > longest {
		name = fmt.Sprintf("%s-%.8x", name[:longest], sha256.Sum256([]byte(name)))
	}
	return filepath.Join(stateDir, parentName, name)
}

// Name returns what a recording's directory stands for, as people write it: "local-5432-склад".
func Name(dir string) string {
	name := filepath.Base(dir)
	if unescaped, err := url.PathUnescape(name); err == nil {
		return unescaped
	}
	if unescaped, err := url.PathUnescape(name[:strings.LastIndexByte(name, '%')]); err == nil { // a long name was cut there
		return strings.ToValidUTF8(unescaped, "") + "…"
	}
	return name
}

var recordingName = regexp.MustCompile(`(?s)^(?:local|.+?)-(\d{1,5})(?:-(.*))?$`)

// Subject returns the port and the database that a recording is named after. The database is empty for a whole cluster.
func Subject(dir string) (port uint16, database string, ok bool) {
	match := recordingName.FindStringSubmatch(Name(dir))
	if match == nil {
		return 0, "", false
	}
	number, err := strconv.ParseUint(match[1], 10, 16)
	return uint16(number), match[2], err == nil
}

// List returns the recordings in a state directory, the most recently written
// first. The path may also be one recording, or a directory of recordings.
func List(stateDir string) ([]string, error) {
	latest := map[string]moment{}
	var dirs []string
	var denied error
	for _, dir := range slices.Concat([]string{stateDir}, subdirectories(stateDir), subdirectories(filepath.Join(stateDir, parentName))) {
		starts, err := segmentsIn(dir)
		if errors.Is(err, fs.ErrPermission) {
			denied = err
		}
		if len(starts) == 0 {
			continue
		}
		if info, err := os.Stat(filepath.Join(dir, starts[len(starts)-1].name(segmentSuffix))); err == nil {
			dirs, latest[dir] = append(dirs, dir), momentOf(info.ModTime())
		}
	}
	if len(dirs) == 0 {
		return nil, denied
	}
	slices.SortStableFunc(dirs, func(a, b string) int { return cmp.Compare(latest[b], latest[a]) })
	return dirs, nil
}

// Latest returns the one of some recordings that was written last, or the first if none has a sample.
func Latest(dirs ...string) string {
	recordings, _ := List(filepath.Dir(dirs[0])) // opening it reports a failure
	if i := slices.IndexFunc(recordings, func(dir string) bool { return slices.Contains(dirs, dir) }); i >= 0 {
		return recordings[i]
	}
	return dirs[0]
}

func subdirectories(dir string) []string {
	entries, _ := os.ReadDir(dir) // segmentsIn reports the same failure to List
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs
}

func segmentsIn(dir string) ([]moment, error) {
	names, err := namesIn(dir)
	return momentsOf(names, segmentSuffix), err
}

func namesIn(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: only the account that recorded history can read it, so use sudo", err)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(-1)
}

// momentsOf returns the moments of the names that have a suffix, in order.
func momentsOf(names []string, suffix string) []moment {
	var moments []moment
	for _, name := range names {
		if stamp, ok := strings.CutSuffix(name, suffix); ok {
			if at, ok := parseMoment(stamp); ok {
				moments = append(moments, at)
			}
		}
	}
	slices.Sort(moments)
	return moments
}
