package history

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
)

// The proof is kept in the directory of a recording, and does not expire with it.
const proofName, proofFormat = "proof.json", 1

// Proof returns what all the recordings of the same server have stored. The recording may be nil.
func (r *Recording) Proof() proof.Ledger {
	if r == nil {
		return proof.Ledger{}
	}
	return proofOf(r.dir, r.subject)
}

// Proof is [Recording.Proof] for a place, which need not have any samples.
func (p Place) Proof() proof.Ledger { return proofOf(p.Dir(), p.subject) }

func proofOf(recording string, ours subject) (merged proof.Ledger) {
	recording = filepath.Clean(recording)
	changes := changeReader{dir: journalBeside(recording), server: ours}
	changes.read()
	for _, dir := range append(subdirectories(filepath.Dir(recording)), recording) {
		// Older releases stored no subject, and kept the proof of local-5432-erp in local-5432.
		belongs := strings.HasPrefix(recording, dir+"-")
		if theirs, known := storedSubject(dir); known {
			belongs = ours.sameServer(theirs)
		}
		if belongs || dir == recording {
			stored, _ := readProof(dir, changes.events) // a report does without
			merged.Merge(stored)
		}
	}
	return merged
}

// Baseline counts the work of some databases, until each is idle or has enough for the proof of a change, or until ctx ends.
// It watches only if what is stored will not do.
func (p Place) Baseline(ctx context.Context, databases []string, watch func() <-chan pgstat.Snapshot, tell func()) error {
	ledger := p.Proof()
	hasBefore := func(database string) bool { return ledger.HasBefore(database, time.Now()) }
	if databases = slices.DeleteFunc(databases, hasBefore); len(databases) == 0 {
		return nil
	}
	var meter proof.Meter
	var measured bool
	for s := range watch() {
		meter.Add(&s, &ledger)
		databases = slices.DeleteFunc(databases, func(database string) bool {
			cpu := s.Database(database).CPU
			measured = measured || cpu.OrZero() >= proof.LeastCores
			return hasBefore(database) || cpu.Missing != nil || cpu.Known() && cpu.Value < proof.LeastCores
		})
		if len(databases) == 0 || ctx.Err() != nil {
			break
		}
		if measured {
			tell()
		}
	}
	if !measured {
		return nil
	}
	dir, err := p.claim()
	if err != nil {
		return err
	}
	defer dir.Close()
	changes := changeReader{dir: journalBeside(p.Dir()), server: p.subject}
	changes.read()
	_, err = saveProof(dir, ledger, changes.events)
	return err
}

// journalBeside is that of the state directory that a recording is in. A copy has none.
func journalBeside(recording string) state.Dir {
	return state.Dir(filepath.Dir(filepath.Dir(recording)))
}

// A changeReader follows the events of the journal that begin or end a proof.
type changeReader struct {
	dir     state.Dir
	server  subject
	written time.Time
	events  []state.Event
}

// read reports whether there are new ones.
func (c *changeReader) read() bool {
	written, known := c.dir.JournalWritten(), len(c.events)
	if !written.Equal(c.written) {
		events, _ := c.dir.Tail(math.MaxInt) // what was followed once is in the proof
		c.written, c.events = written, slices.Clone(slices.DeleteFunc(events, func(e state.Event) bool {
			return e.Change == nil || !c.server.Concerns(e)
		}))
	}
	return len(c.events) != known
}

func readProof(dir string, changes []state.Event) (found proof.Ledger, err error) {
	var stored ledger
	content, err := readRegular(filepath.Join(dir, proofName))
	if err == nil {
		err = json.Unmarshal(content, &stored)
	}
	if stored.Format > proofFormat {
		err = errNewer
	}
	if err == nil {
		found = loadLedger(stored)
	}
	found.Follow(changes)
	return found, err
}

// saveProof adds to what other programs have stored, and returns the sum.
func saveProof(dir *safedir.Dir, ours proof.Ledger, changes []state.Event) (proof.Ledger, error) {
	stored, err := readProof(dir.Handle(), changes)
	if errors.Is(err, errNewer) {
		return ours, err
	}
	ours.Follow(changes)
	ours.Merge(stored)
	if len(ours.Trials)+len(ours.Recent)+len(ours.Profiles)+len(ours.Old) == 0 {
		return ours, nil
	}
	content, err := json.Marshal(storeLedger(ours))
	if err != nil {
		return ours, err
	}
	return ours, replace(dir, proofName, content)
}

func storeLedger(l proof.Ledger) ledger {
	spans := all(func(s proof.Span) workSpan {
		return workSpan{s.From, s.To, s.Seconds, timeUsed(s.Time), workDone(s.Done)}
	})
	names := all(func(name string) []byte { return []byte(name) })
	causes := all(func(r profile.Row) cpuCause { return cpuCause(r) })
	stored := ledger{Format: proofFormat}
	for _, d := range l.Old {
		stored.Databases = append(stored.Databases, ledgerDatabase{[]byte(d.Name), tally(d.Disk), tally(d.RAM)})
	}
	for _, p := range l.Profiles {
		stored.Profiles = append(stored.Profiles, cpuProfile{p.At, p.InRAM, p.Summary, p.FileSystem, p.Tmpfs, causes(p.Causes)})
	}
	for _, t := range l.Trials {
		stored.Trials = append(stored.Trials, trial{
			[]byte(t.Database), string(t.Change), names(t.Roles), t.Lasts, t.At, t.Until, t.Undone, t.Pending, spans(t.Before), spans(t.After),
		})
	}
	for _, database := range slices.Sorted(maps.Keys(l.Recent)) {
		stored.Recent = append(stored.Recent, recentSpans{[]byte(database), spans(l.Recent[database])})
	}
	return stored
}

func loadLedger(stored ledger) proof.Ledger {
	spans := all(func(s workSpan) proof.Span {
		return proof.Span{
			From: s.From, To: s.To, Seconds: s.Seconds, Time: pgstat.TimeUsed(s.Time), Done: pgstat.WorkDone(s.Done),
		}
	})
	names := all(func(name []byte) string { return string(name) })
	causes := all(func(c cpuCause) profile.Row { return profile.Row(c) })
	l := proof.Ledger{Recent: map[string]proof.Spans{}}
	for _, d := range stored.Databases {
		l.Old = append(l.Old, proof.OldTotals{Name: string(d.Name), Disk: proof.Tally(d.Disk), RAM: proof.Tally(d.RAM)})
	}
	for _, p := range stored.Profiles {
		l.Profiles = append(l.Profiles,
			proof.Profile{At: p.At, InRAM: p.InRAM, Summary: p.Summary, FileSystem: p.FileSystem, Tmpfs: p.Tmpfs, Causes: causes(p.Causes)})
	}
	for _, t := range stored.Trials {
		l.Trials = append(l.Trials, proof.Trial{
			Database: string(t.Database), Change: proof.Change(t.Change), Roles: names(t.Roles), Lasts: t.Lasts,
			At: t.At, Until: t.Until, Undone: t.Undone, Pending: t.Pending, Before: spans(t.Before), After: spans(t.After),
		})
	}
	for _, r := range stored.Recent {
		l.Recent[string(r.Database)] = spans(r.Spans)
	}
	return l
}
