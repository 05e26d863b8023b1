package history

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// An Entry is a recording that has not been opened. Its String says what it is about.
type Entry struct {
	Dir string
	subject
	written time.Time
}

// List returns the recordings in a state directory, the most recently written
// first. The path may also be one recording, or a directory of recordings.
func List(stateDir string) (entries []Entry, denied error) {
	for _, dir := range slices.Concat([]string{stateDir}, subdirectories(stateDir), subdirectories(filepath.Join(stateDir, parentName))) {
		names, err := namesIn(dir)
		if errors.Is(err, fs.ErrPermission) {
			denied = err
		}
		starts := momentsOf(names, segmentSuffix)
		if len(starts) == 0 {
			continue
		}
		latest := starts[present(starts)]
		if info, err := os.Stat(filepath.Join(dir, latest.name(segmentSuffix))); err == nil {
			entries = append(entries, Entry{dir, subjectOf(dir, latest), info.ModTime()})
		}
	}
	if len(entries) == 0 {
		return nil, denied
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return b.written.Compare(a.written) })
	return entries, nil
}

// ErrNoMatch means that there are recordings, but none of the server and database that the operator named.
var ErrNoMatch = errors.New("no recording is of that server and database")

// A Choice is the recording that the operator most likely means. Its Doubt must be shown.
type Choice struct {
	Entry
	Doubt string // empty if no other server can be meant
}

// Choose picks a recording by the server and the database that the operator named, if any. It needs no running server.
func Choose(stateDir string, named connect.Config) (Choice, error) {
	all, err := List(stateDir)
	if len(all) == 0 {
		return Choice{}, cmp.Or(err, fmt.Errorf("%w in %s: run pgtempest watch or the console first", ErrEmpty, stateDir))
	}
	if len(all) == 1 && all[0].Dir == stateDir {
		return Choice{Entry: all[0]}, nil
	}
	var servers []postmaster.Server
	if named.NamesServer() {
		servers = named.LocalServers(dataDirs(all)...)
	}
	isThereNow := func(e Entry) bool {
		return e.local && slices.ContainsFunc(servers, func(s postmaster.Server) bool { return s.Matches(e.Identity) })
	}
	database := named.NamedDatabase()
	fitting := slices.DeleteFunc(slices.Clone(all), func(e Entry) bool {
		wasThere := !named.NamesServer() || e.isAt(named.Host, named.Port) || !named.NamesHost() && e.port == named.Port
		return !wasThere && !isThereNow(e) || differ(e.database, database)
	})
	if len(fitting) == 0 {
		return Choice{}, fmt.Errorf("%w: change -h, -p or -d to suit one of these:%s", ErrNoMatch, lines(all))
	}
	preferred := slices.DeleteFunc(slices.Clone(fitting), func(e Entry) bool { return !isThereNow(e) })
	if len(preferred) == 0 {
		preferred = fitting
	}
	chosen := Choice{Entry: latest(preferred, database)}
	others := slices.DeleteFunc(fitting, func(e Entry) bool { return e.sameServer(chosen.subject) })
	if len(others) > 0 {
		chosen.Doubt = fmt.Sprintf("This is the history of %s. For another server, give -h and -p, or its directory:%s", chosen, lines(others))
	}
	return chosen, nil
}

// latest returns the one that was written last. Of several that are being written, it prefers that of just this database.
func latest(entries []Entry, database string) Entry {
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.database == database && entries[0].written.Sub(e.written) < time.Minute })
	return entries[max(i, 0)]
}

// Open opens the latest recording that covers the place. That of all databases covers each of them.
func (p Place) Open() (*Recording, error) {
	entries, _ := List(p.parent) // opening reports a failure
	own, whole := p.Dir(), p
	whole.database = ""
	wholeDir := whole.Dir()
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Dir != own && e.Dir != wholeDir })
	if len(entries) == 0 {
		return Open(own)
	}
	return Open(latest(entries, p.database).Dir)
}

func lines(entries []Entry) string {
	var text strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&text, "\n    %s    for %s", e.Dir, e)
	}
	return text.String()
}

// dataDirs tells where to look for servers that are stopped.
func dataDirs(entries []Entry) (dirs []string) {
	for _, e := range entries {
		if e.local {
			dirs = append(dirs, e.DataDir)
		}
	}
	return dirs
}

// present returns the index of the last segment that is not dated in the future, as a wrong clock leaves them.
// If all are, it is this host's clock that is behind.
func present(starts []moment) int {
	if i := lastAtOrBefore(starts, momentOf(time.Now())+minute); i >= 0 {
		return i
	}
	return len(starts) - 1
}

func subdirectories(dir string) []string {
	entries, _ := os.ReadDir(dir) // namesIn reports the same failure to List
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs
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
