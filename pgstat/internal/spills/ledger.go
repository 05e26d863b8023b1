// Package spills works out how much is spilled, and by whom.
//
// The server's counters give each database's total, but only once a file is gone and its transaction has ended.
// Listings show the files that last, and file events the pids of those that do not. The total is divided by these two.
package spills

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// An Account is a database, or one of its slots.
type Account struct{ Database, Slot string }

// A Counter is the server's own count for an account.
type Counter struct {
	Account
	PID int32 // that reads the slot
	pgstat.Usage
	Rollbacks int64
}

// A Sample is all that was seen at one moment. Counters is nil if they were not read.
type Sample struct {
	At       time.Time
	Sessions sessions.List
	Files    []files.Spill
	Made     map[int32]Made
	Counters []Counter
}

// A Ledger remembers the last minute.
type Ledger struct {
	began    time.Time
	counters map[Account]Counter
	files    map[[2]string]file // by directory and name
	// owed are the bytes of long spills that have ended. They were counted as they grew, and the server will count them again.
	owed map[Account]int64
	// workers are the leaders of the last sample's parallel workers, which may have ended since.
	workers   map[int32]*sessions.Backend
	entries   []entry
	hasEvents bool
}

type file struct {
	Account
	since       time.Time
	bytes, owed int64
}

// An entry is what a sample added.
type entry struct {
	at        time.Time
	flows     map[Account]*flow
	sightings map[int32]*sighting // by the leader's pid
	unowned   Made                // by processes that were never listed
}

// A flow is an account's spills in some time.
type flow struct {
	// counted is what the server has counted as ended, but with long spills as they grow.
	counted, ended pgstat.Usage
	grown          int64 // as listings show it
	rollbacks      int64
}

// A sighting is a session that spills, with its workers.
type sighting struct {
	Account
	pgstat.Client
	connected       time.Time
	statement, kind string
	began           time.Time // the statement, if it still runs
	// caught is the part of grown that was written since.
	caught int64
	Made
	held            pgstat.Usage
	grown           int64
	workers, atOnce int
}

// Add takes a sample.
func (l *Ledger) Add(s Sample) {
	if l.began.IsZero() {
		l.began, l.owed, l.counters, l.workers = s.At, map[Account]int64{}, map[Account]Counter{}, map[int32]*sessions.Backend{}
	}
	e := entry{at: s.At, flows: map[Account]*flow{}, sightings: map[int32]*sighting{}}
	l.hasEvents = s.Made != nil
	slotOf := map[int32]string{}
	for _, c := range s.Counters {
		last, known := l.counters[c.Account]
		if !known {
			last = c
		}
		last.PID = c.PID
		l.counters[c.Account] = last
	}
	for _, c := range l.counters {
		slotOf[c.PID] = c.Slot
	}
	see := l.seer(s.Sessions, e, slotOf)
	l.addFiles(s, e, see)
	for pid, made := range s.Made {
		switch seen := see(pid); seen {
		case nil:
			e.unowned.add(made)
		case e.sightings[pid]:
			seen.add(made)
		default: // the runs of a worker are parts of its leader's
			seen.Files += made.Files
		}
	}
	clear(l.workers)
	for _, b := range s.Sessions.Sessions {
		if strings.HasPrefix(strings.ToLower(b.WaitEvent), "buffile") { // from afar, this is all that shows of a parallel hash
			see(b.PID)
		}
		if b.Leader != 0 {
			l.workers[b.PID] = s.Sessions.Find(b.Leader)
		}
	}
	l.addCounters(s.Counters, e, see)
	if len(e.flows)+len(e.sightings)+e.unowned.Files > 0 {
		l.entries = append(l.entries, e)
	}
	l.entries = slices.DeleteFunc(l.entries, func(e entry) bool { return s.At.Sub(e.at) >= time.Minute })
}

// seer returns a function that notes a process as spilling. That gives nil if the process is not known.
func (l *Ledger) seer(list sessions.List, e entry, slotOf map[int32]string) func(pid int32) *sighting {
	return func(pid int32) *sighting {
		if seen := e.sightings[pid]; seen != nil {
			return seen
		}
		b := cmp.Or(list.Find(pid), l.workers[pid])
		if b != nil && b.Leader != 0 {
			b = list.Find(b.Leader)
		}
		if b == nil {
			return nil
		}
		if e.sightings[b.PID] == nil {
			e.sightings[b.PID] = sightingOf(b, list, slotOf[b.PID])
		}
		return e.sightings[b.PID]
	}
}

func sightingOf(b *sessions.Backend, list sessions.List, slot string) *sighting {
	seen := &sighting{Account: Account{b.Database, slot}, Client: b.Who(), connected: b.Started}
	if slot == "" && !slices.Contains([]string{"BEGIN", "ROLLBACK", "SET"}, b.Kind) {
		seen.statement, seen.kind = sqltext.Shape(b.Statement), b.Kind
	}
	if b.State == "active" {
		seen.began = b.StateSince
	}
	for _, other := range list.Sessions {
		if other.Leader == b.PID {
			seen.workers++
		} else if other.Leader == 0 && other.Busy() && other.Database == b.Database && other.User == b.User {
			seen.atOnce++
		}
	}
	return seen
}

func (l *Ledger) addFiles(s Sample, e entry, see func(int32) *sighting) {
	const long = 5 * time.Second
	listed := make(map[[2]string]file, len(s.Files))
	for _, spill := range s.Files {
		owner := l.slot(spill.Slot)
		seen := see(cmp.Or(spill.PID, owner.PID))
		if spill.Leftover || seen == nil && owner.Slot == "" {
			continue
		}
		key := [2]string{spill.Dir, spill.Name}
		f, known := l.files[key]
		if !known {
			f = file{Account: owner.Account, since: s.At}
		}
		if s.At.Equal(l.began) {
			f.bytes, f.owed = spill.Bytes, spill.Bytes
		}
		grown := max(0, spill.Bytes-f.bytes)
		if seen != nil {
			seen.held.Add(spill.Usage)
			if !seen.began.After(spill.Written) {
				seen.caught += grown
			}
			seen.grown, f.Account = seen.grown+grown, cmp.Or(f.Account, seen.Account)
		}
		if grown > 0 {
			e.flow(f.Account).grown += grown
		}
		if grown > 0 && s.At.Sub(f.since) > long && f.Slot == "" {
			e.flow(f.Account).counted.Bytes += grown
			f.owed += grown
		}
		f.bytes = spill.Bytes
		listed[key] = f
	}
	for key, f := range l.files {
		if _, still := listed[key]; !still && s.At.Sub(f.since) > long && f.Slot == "" {
			l.owed[f.Account] += f.owed
		}
	}
	l.files = listed
}

func (l *Ledger) slot(name string) Counter {
	if name != "" {
		for account, c := range l.counters {
			if account.Slot == name {
				return c
			}
		}
	}
	return Counter{}
}

func (l *Ledger) addCounters(counters []Counter, e entry, see func(int32) *sighting) {
	if counters == nil {
		return
	}
	latest := make(map[Account]Counter, len(counters))
	for _, c := range counters {
		last := l.counters[c.Account]
		latest[c.Account] = c
		if c.Bytes <= last.Bytes { // it falls when it is reset
			continue
		}
		settled := min(c.Bytes-last.Bytes, l.owed[c.Account])
		l.owed[c.Account] -= settled
		f := e.flow(c.Account)
		f.counted.Add(pgstat.Usage{Files: max(0, c.Files-last.Files), Bytes: c.Bytes - last.Bytes - settled})
		f.rollbacks, f.ended = max(0, c.Rollbacks-last.Rollbacks), pgstat.Usage{Files: c.Files - last.Files, Bytes: c.Bytes - last.Bytes}
		if c.PID != 0 {
			see(c.PID)
		}
	}
	l.counters = latest
}

// Quiet reports whether there has been no sign of a spill for longer than a counter can lag.
func (l *Ledger) Quiet(now time.Time) bool {
	return len(l.entries) == 0 || now.Sub(l.entries[len(l.entries)-1].at) > 12*time.Second
}

// An Abort is the spills of a database that ended at about the same time as some of its transactions were rolled back.
type Abort struct {
	At       time.Time
	Database string
	pgstat.Usage
	Rollbacks int64
}

// Aborts lists those of the last minute.
func (l *Ledger) Aborts() (aborts []Abort) {
	for _, e := range l.entries {
		for account, f := range e.flows {
			if f.rollbacks > 0 && f.ended.Files > 0 {
				aborts = append(aborts, Abort{e.at, account.Database, f.ended, f.rollbacks})
			}
		}
	}
	return aborts
}

func (e entry) flow(account Account) *flow { return at(e.flows, account) }

// at returns the value of a key, which it adds if it is new.
func at[K comparable, V any](values map[K]*V, key K) *V {
	if values[key] == nil {
		values[key] = new(V)
	}
	return values[key]
}
