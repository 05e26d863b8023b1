package history

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

const (
	// shortestGap is the least time between two samples: a second, less a timer's jitter.
	shortestGap = 750 * second / 1000
	// syncEvery limits how much a power cut can lose.
	syncEvery = 10 * second
)

// A writer appends samples to a recording. After any failure it closes its files
// and releases its lock, and starts again with the next sample.
type writer struct {
	path        string
	retention   time.Duration
	onlyIfAlone bool

	dir    *safedir.Dir
	unlock func()

	segment             *os.File
	start, last, synced moment
	encoder             encoder
	budget              budget
	findings            []finding // of the last sample
	alarms              onsetFinder
}

// write stores a reduced sample. It fails with state.ErrLocked while another process records.
func (w *writer) write(s *sample) error {
	err := w.append(s)
	if err != nil {
		w.close()
	}
	return err
}

func (w *writer) append(s *sample) error {
	if w.dir == nil {
		if err := w.open(); err != nil {
			return err
		}
	}
	if w.onlyIfAlone {
		release, err := w.lock(lockName)
		if err != nil {
			return err
		}
		release()
	}
	now := momentOf(s.Snapshot.TakenAt)
	w.budget.earn(now)
	if now >= w.last && now-w.last < shortestGap || w.budget.exhausted() {
		return nil
	}
	if w.segment == nil || now-w.start >= segmentSpan || now < w.last { // the clock can be set back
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
		err = w.put(w.start.name(onsetsSuffix), os.O_APPEND, now.name("\n"))
	}
	// Old samples are a backlog. Do not sync each one: the first recent sample syncs them all.
	if err == nil && now-w.synced >= syncEvery && time.Since(now.time()).Abs() < time.Minute {
		w.synced, err = now, w.segment.Sync()
	}
	return err
}

func (w *writer) open() (err error) {
	if w.dir, err = openPrivate(w.path); err != nil {
		return err
	}
	if w.retention != 0 && w.retention != w.storedRetention() {
		// Store it before taking the lock, so that another recorder follows it too.
		// Ignore a failure: on a full disk, old segments must still be removed.
		_ = w.put(retentionName, os.O_TRUNC, w.retention.String()+"\n")
	}
	name := lockName
	if w.onlyIfAlone {
		name = ifAloneLockName
	}
	w.unlock, err = w.lock(name)
	return err
}

// Recorders of every release must use the same files, to exclude each other.
const lockName, ifAloneLockName = "lock", "stand-in.lock"

func (w *writer) lock(name string) (release func(), err error) {
	file, err := w.dir.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return state.LockFile(file)
}

func openPrivate(path string) (*safedir.Dir, error) {
	if parent := filepath.Dir(path); filepath.Base(parent) == parentName {
		dir, err := openPrivate(parent)
		if err != nil {
			return nil, err
		}
		dir.Close()
	}
	dir, err := safedir.MakeAll(path)
	if err != nil {
		return nil, err
	}
	owner, err := dir.Ownership()
	switch {
	case err == nil && owner.UID != os.Geteuid():
		err = fmt.Errorf("%s belongs to another account: name another --state-dir", path)
	case err == nil && owner.Mode != 0o700:
		err = os.Chmod(dir.Handle(), 0o700) // not Own: the service may not chown
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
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

func (w *writer) put(name string, flag int, text string) error {
	file, err := w.dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// The retention is kept with the recording, so that a console does not throw
// away what watch was told to keep.
const retentionName = "retention"

func (w *writer) storedRetention() time.Duration {
	file, err := w.dir.OpenFile(retentionName, os.O_RDONLY, 0)
	if err != nil {
		return DefaultRetention
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 64)) // what cannot be read does not parse
	if retention, err := time.ParseDuration(strings.TrimSpace(string(text))); err == nil && retention > 0 {
		return retention
	}
	return DefaultRetention
}

func (w *writer) expire(now moment) error {
	retention := w.retention
	if retention == 0 {
		retention = w.storedRetention()
	}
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
	if w.segment != nil {
		w.segment.Close()
	}
	w.segment = nil
	w.encoder.reset()
}

func (w *writer) close() {
	w.closeSegment()
	if w.unlock != nil {
		w.unlock()
	}
	if w.dir != nil {
		w.dir.Close()
	}
	w.dir, w.unlock = nil, nil
}
