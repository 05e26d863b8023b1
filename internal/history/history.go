// Package history records snapshots, and reads them back on any machine.
//
// A recording is a directory of segments. Each covers five minutes at most, is
// named after its first moment and can be read alone, so finding a moment means
// listing the directory and decoding one small file. Beside a segment in which a
// finding began lies the list of those moments.
//
// A recording holds each statement's kind and never its text. It grows by less
// than 50 MB a day whatever the server does: see [budget].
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
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/internal/diagnose"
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

// Dir returns the directory for the recording of one database of one server.
func Dir(stateDir string, address connect.Address) string {
	host := address.Host
	if filepath.IsAbs(host) || slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, host) {
		host = "local"
	}
	name := url.PathEscape(fmt.Sprintf("%s-%d-%s", host, address.Port, address.Database))
	if longest := 200; len(name) > longest {
		name = fmt.Sprintf("%s-%.8x", name[:longest], sha256.Sum256([]byte(name)))
	}
	return filepath.Join(stateDir, parentName, name)
}

// List returns the recordings in a state directory, the most recently written
// first. It also takes a copy of one recording, or of the directory that holds them.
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

func subdirectories(dir string) []string {
	entries, _ := os.ReadDir(dir) // List hears of a failure from segmentsIn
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

// momentsOf reads the names that have a suffix, in order of time.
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
