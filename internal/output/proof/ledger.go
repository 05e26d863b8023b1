// Package proof compares what the real workload cost on disk with what it costs in RAM.
//
// Costs are counted for each database apart, and divided by its work: the temp relations that it
// creates or truncates. So a quiet hour does not pass for a gain, and nor does another database.
package proof

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Ledger is all that the comparison needs.
type Ledger struct {
	Databases []Database
	Profiles  []Profile // the oldest first

	last time.Time
}

// A Database has a tally for each place of its temp tables.
type Database struct {
	Name string
	Disk Tally
	RAM  Tally
}

// A Tally adds up the seconds in which a database had churn.
type Tally struct {
	Until     time.Time
	Seconds   float64
	Relations float64
	CPU       float64
	Waited    float64
	// Written is known for only WrittenFor of the relations: it takes more rights to read.
	Written    float64
	WrittenFor float64
}

// A Profile is a sample of the whole server's CPU.
type Profile struct {
	At         time.Time
	InRAM      bool // the server had a RAM disk
	Summary    string
	FileSystem float64
	Tmpfs      float64
	Causes     []profile.Row
}

// A load is what one database's sessions do in a second.
type load struct {
	churn, churnOnDisk, cores, waiting, written float64
	cpuKnown, writesKnown                       bool
}

// Add counts the time since the last snapshot, and reports whether that changed anything.
func (l *Ledger) Add(s *pgstat.Snapshot) (changed bool) {
	const longestStep, leastChurn = time.Minute, 1
	elapsed := s.TakenAt.Sub(l.last)
	l.last = s.TakenAt
	if elapsed <= 0 || elapsed > longestStep || !s.RAMDisks.Known() || !s.Sessions.Known() {
		return false
	}
	for i := range s.Databases.Value {
		d := &s.Databases.Value[i]
		if !d.Churn.Known() || d.Churn.Value.PerSecond() < leastChurn {
			continue
		}
		// While a pool is moving, its work counts for neither side.
		const mostOnDisk = 0.2
		now, moved := loadOf(s, d.Name), HasRAMDisk(s, d.Name)
		if now.cpuKnown && (!moved || now.churnOnDisk <= mostOnDisk*now.churn) {
			l.tally(d.Name, moved).add(s.TakenAt, elapsed.Seconds(), d.Churn.Value.PerSecond(), now)
			changed = true
		}
	}
	return changed
}

// HasRAMDisk reports whether a database was moved.
func HasRAMDisk(s *pgstat.Snapshot, database string) bool {
	return slices.ContainsFunc(s.RAMDisks.Value, func(d pgstat.RAMDisk) bool { return d.Database == database || d.Database == "" })
}

func loadOf(s *pgstat.Snapshot, database string) (l load) {
	for i := range s.Sessions.Value {
		session := &s.Sessions.Value[i]
		if session.Database != database || session.User == "" { // autovacuum comes and goes as it likes
			continue
		}
		l.cores, l.cpuKnown = l.cores+session.CPU.PerSecond, l.cpuKnown || session.CPU.Known
		l.written, l.writesKnown = l.written+session.DiskWrites.PerSecond, l.writesKnown || session.DiskWrites.Known
		if IsDelay(session.WaitType) {
			l.waiting++
		}
		churn := session.Churn.PerSecond()
		l.churn += churn
		if churn > 0 && (session.TempFiles.OnDisk > session.TempFiles.InRAM || missesRAM(s, session)) {
			l.churnOnDisk += churn
		}
	}
	return l
}

// IsDelay reports whether a type of wait is for a lock or for the disk, and not one that a session chose.
func IsDelay(waitType string) bool {
	return waitType == "IO" || waitType == "LWLock" || waitType == "Lock"
}

func missesRAM(s *pgstat.Snapshot, session *pgstat.Session) bool {
	return slices.ContainsFunc(s.Routes.Value, func(r pgstat.Route) bool {
		return r.Role == session.User && r.Database == session.Database && r.Obstacle != pgstat.NoObstacle
	})
}

func (l *Ledger) tally(database string, inRAM bool) *Tally {
	i := slices.IndexFunc(l.Databases, func(d Database) bool { return d.Name == database })
	if i < 0 {
		i, l.Databases = len(l.Databases), append(l.Databases, Database{Name: database})
	}
	if inRAM {
		return &l.Databases[i].RAM
	}
	return &l.Databases[i].Disk
}

// add lets old seconds fade, so that a tally stands for about the last day of work.
func (t *Tally) add(at time.Time, seconds, churn float64, now load) {
	if day := 24 * time.Hour; t.Seconds > day.Seconds() {
		*t = Tally{t.Until, t.Seconds / 2, t.Relations / 2, t.CPU / 2, t.Waited / 2, t.Written / 2, t.WrittenFor / 2}
	}
	t.Until, t.Seconds, t.Relations = at, t.Seconds+seconds, t.Relations+seconds*churn
	t.CPU, t.Waited = t.CPU+seconds*now.cores, t.Waited+seconds*now.waiting
	if now.writesKnown {
		t.Written, t.WrittenFor = t.Written+seconds*now.written, t.WrittenFor+seconds*churn
	}
}

// Merge takes what another program has counted. Both may have seen the same seconds, so the later tally stands for both.
func (l *Ledger) Merge(other Ledger) {
	for _, d := range other.Databases {
		for inRAM, theirs := range map[bool]Tally{false: d.Disk, true: d.RAM} {
			if ours := l.tally(d.Name, inRAM); theirs.Until.After(ours.Until) {
				*ours = theirs
			}
		}
	}
	const mostProfiles = 20
	all := slices.Concat(l.Profiles, other.Profiles)
	slices.SortStableFunc(all, func(a, b Profile) int { return a.At.Compare(b.At) })
	l.Profiles = slices.CompactFunc(all, func(a, b Profile) bool { return a.At.Equal(b.At) })
	onDisk, seenOnDisk := l.latestProfile(false)
	l.Profiles = l.Profiles[max(0, len(l.Profiles)-mostProfiles):]
	if seenOnDisk && onDisk.At.Before(l.Profiles[0].At) { // it cannot be taken again after setup
		l.Profiles[0] = onDisk
	}
}

func (l *Ledger) latestProfile(inRAM bool) (Profile, bool) {
	for _, p := range slices.Backward(l.Profiles) {
		if p.InRAM == inRAM {
			return p, true
		}
	}
	return Profile{}, false
}

// ProfileOf keeps what a report and the comparison show of a profile that has shares.
func ProfileOf(p cpuprofile.Profile, at time.Time, inRAM bool) Profile {
	return Profile{at, inRAM, profile.Summary(p), p.Shares[cpuprofile.FileSystem], p.Shares[cpuprofile.Tmpfs], profile.Causes(p)}
}
