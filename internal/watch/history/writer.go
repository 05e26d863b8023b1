package history

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/lease"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
)

const (
	// shortestGap is the least time between two samples: a second, less a timer's jitter.
	shortestGap = 750 * second / 1000
	// syncEvery limits how much a power cut can lose.
	syncEvery = 10 * second
)

// A writer appends samples to a recording. After any failure it closes its files
// and gives up its lease, and starts again with the next sample.
type writer struct {
	Options
	claim func() (*safedir.Dir, error)

	dir         *safedir.Dir
	lease, main *os.File // the same file, but for a stand-in

	segment             *os.File
	start, last, synced moment
	encoder             encoder
	budget              budget
	findings            []finding // of the last sample
	alarms              onsetFinder
}

// write fails with ErrAnotherRecords while another process does.
func (w *writer) write(s *sample) error {
	err := w.hold()
	if errors.Is(err, lease.ErrTaken) {
		w.closeSegment()
		return ErrAnotherRecords
	}
	if err == nil {
		err = w.append(s)
	}
	if err != nil {
		w.close()
	}
	return err
}

// hold takes or renews the right to write. A recorder that is suspended loses it.
func (w *writer) hold() error {
	if w.dir == nil {
		if err := w.open(); err != nil {
			return err
		}
	}
	if w.StandIn && lease.Held(w.main) {
		return lease.ErrTaken
	}
	return lease.Take(w.lease, w.term())
}

func (w *writer) append(s *sample) error {
	now := momentOf(s.Snapshot.TakenAt)
	w.budget.earn(now)
	if now >= w.last && now-w.last < shortestGap || w.budget.exhausted() {
		return nil
	}
	// After a long pause another recorder may have written, and a segment hides the rest of the one before it.
	paused, clockSetBack := now-w.last > moment(w.term().Milliseconds()), now < w.last
	if w.segment == nil || now-w.start >= segmentSpan || paused || clockSetBack {
		if err := w.rotate(now); err != nil {
			return err
		}
	}
	brief := w.budget.tight() && slices.EqualFunc(s.Findings, w.findings, func(a, b finding) bool {
		return a.ID == b.ID && a.Severity == b.Severity
	})
	frame, err := w.encoder.encode(s, brief)
	if err != nil {
		return err
	}
	if _, err := w.segment.Write(frame); err != nil {
		if now == w.start {
			_ = w.dir.RemoveAll(now.name(segmentSuffix)) // an empty file does no harm
		}
		return err
	}
	w.last, w.findings = now, s.Findings
	w.budget.spend(len(frame), brief)
	if w.alarms.begins(s.Findings, now) {
		err = w.noteOnset(now)
	}
	// Old samples are a backlog. Do not sync each one: the first recent sample syncs them all.
	if err == nil && now-w.synced >= syncEvery && time.Since(now.time()).Abs() < time.Minute {
		w.synced, err = now, w.segment.Sync()
	}
	return err
}

func (w *writer) open() (err error) {
	if w.dir, err = w.claim(); err != nil {
		return err
	}
	if w.Retention != 0 && w.Retention != storedRetention(w.dir.Handle()) {
		// Store it even if another recorder has the lease, so that it follows it too.
		// Ignore a failure: on a full disk, old segments must still be removed.
		_ = replace(w.dir, retentionName, fmt.Appendln(nil, w.Retention))
	}
	w.main, err = w.dir.OpenFile("lock", os.O_RDWR|os.O_CREATE, 0o600)
	w.lease = w.main
	if err == nil && w.StandIn {
		w.lease, err = w.dir.OpenFile("stand-in.lock", os.O_RDWR|os.O_CREATE, 0o600)
	}
	return err
}

func (w *writer) rotate(now moment) (err error) {
	w.closeSegment()
	if err := w.expire(now); err != nil {
		return err
	}
	w.start = now
	w.segment, err = w.dir.OpenFile(now.name(segmentSuffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return err
}

func (w *writer) noteOnset(now moment) error {
	file, err := w.dir.OpenFile(w.start.name(onsetsSuffix), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(now.name("\n"))
	return errors.Join(err, file.Close())
}

func (w *writer) expire(now moment) error {
	retention := cmp.Or(w.Retention, storedRetention(w.dir.Handle()))
	names, err := w.dir.Names()
	for _, suffix := range []string{segmentSuffix, onsetsSuffix} {
		for _, start := range momentsOf(names, suffix) {
			if start+segmentSpan <= now-moment(retention.Milliseconds()) {
				err = errors.Join(err, w.dir.RemoveAll(start.name(suffix)))
			}
		}
	}
	return err
}

func (w *writer) closeSegment() {
	w.segment.Close() // it may be nil
	w.segment = nil
	w.encoder.reset()
}

func (w *writer) close() {
	w.closeSegment()
	w.lease.Close() // each may be nil
	w.main.Close()
	if w.dir != nil {
		w.dir.Close()
	}
	w.dir, w.lease, w.main = nil, nil, nil
}
