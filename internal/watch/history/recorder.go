package history

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

const (
	// backlog is how many samples wait for a disk that stalls.
	backlog = 300
	// Lag is how long a sample may wait to be written. Writing several at once costs a third as much for each.
	Lag = 4500 * time.Millisecond
	// closeTimeout is how long Close waits for a disk that stalls.
	closeTimeout   = 5 * time.Second
	saveProofEvery = 25 * time.Second
)

// ErrAnotherRecords means that a recorder is waiting to take over.
var ErrAnotherRecords = errors.New("another pgtempest records this server, and this one takes over if that one stops")

// Options say how to record.
type Options struct {
	Retention  time.Duration // zero leaves the recording's own as it is
	Interval   time.Duration // between samples; zero for a second
	KeepShapes bool          // keep the statements of findings, which have no literals
	// StandIn is for a console. It writes only while no other kind of recorder does, and never keeps one out.
	StandIn bool
}

// term is how long a recorder may go without writing before it counts as stopped.
func (o Options) term() time.Duration { return Lag + 3*max(o.Interval, time.Second) }

// A Recorder writes samples in the background, and counts the server's work for the proof. It never waits for the disk.
// Of all the recorders of one place only one writes, and another takes over when that one ends or is suspended.
type Recorder struct {
	options Options
	queue   chan *sample
	done    chan struct{}

	mu      sync.Mutex
	waiting []Sample
	queued  time.Time // when the last sample in the queue was taken
	closed  bool
	started time.Time
	written time.Time
	err     error // of the last write

	meter       proof.Meter
	ledger      proof.Ledger
	ledgerSaved time.Time
}

// Record starts a recorder, which keeps a sample a second at most.
func (p Place) Record(options Options) *Recorder {
	r := &Recorder{options: options, queue: make(chan *sample, backlog), done: make(chan struct{}), started: time.Now()}
	go r.run(p)
	return r
}

func (r *Recorder) run(p Place) {
	defer crash.Guard()
	defer close(r.done)
	w := &writer{Options: r.options, claim: p.claim, alarms: onsetFinder{}}
	defer w.close()
	if w.open() != nil { // the first sample reports it
		w.close()
	}
	changes := changeReader{dir: journalBeside(p.Dir()), server: p.subject}
	stored := p.Proof()
	r.withLedger(func() { r.ledger.Merge(stored) })
	for sample := range r.queue {
		began := time.Now() // before the lease is renewed, so that Status never outlasts it
		ledgerIsDue := r.noteWrite(began, w.write(sample))
		if changes.read() || ledgerIsDue {
			r.saveLedger(w, changes.events)
		}
	}
	changes.read()
	r.saveLedger(w, changes.events)
}

func (r *Recorder) noteWrite(began time.Time, err error) (ledgerIsDue bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = err
	if err == nil {
		r.written = began
	}
	return time.Since(r.ledgerSaved) >= saveProofEvery
}

func (r *Recorder) saveLedger(w *writer, changes []state.Event) {
	var ours proof.Ledger
	r.withLedger(func() {
		r.ledger.Follow(changes)
		ours, r.ledgerSaved = r.ledger.Clone(), time.Now()
	})
	if w.dir != nil {
		sum, _ := saveProof(w.dir, ours, changes) // the samples report a directory that cannot be written
		r.withLedger(func() { r.ledger.Merge(sum) })
	}
}

func (r *Recorder) withLedger(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use()
}

// Add queues a sample.
func (r *Recorder) Add(sample Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.meter.Add(&sample.Snapshot, &r.ledger)
	r.waiting = append(r.waiting, sample)
	if sample.Snapshot.TakenAt.Sub(r.queued).Abs() >= Lag {
		r.queued = sample.Snapshot.TakenAt
		r.flush()
	}
}

func (r *Recorder) flush() {
	for _, waiting := range r.waiting {
		select {
		case r.queue <- storeSample(waiting, r.options.KeepShapes):
		default: // Err tells of the stall
		}
	}
	r.waiting = nil
}

// AddProfile keeps a profile with the proof.
func (r *Recorder) AddProfile(p proof.Profile) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ledger.Merge(proof.Ledger{Profiles: []proof.Profile{p}})
	r.ledgerSaved = time.Time{}
}

// Status reports whether this recorder is seen to write samples, and if not, why. At its very start there is no reason yet.
func (r *Recorder) Status() (recording bool, whyNot error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	whyNot = r.err
	idle := time.Since(cmp.Or(r.written, r.started))
	if whyNot == nil && idle > r.options.term() {
		whyNot = fmt.Errorf("nothing has been written for over %s", units.Duration(r.options.term()))
	}
	return whyNot == nil && !r.written.IsZero(), whyNot
}

// Close writes what is queued, and lets another recorder take over.
func (r *Recorder) Close() {
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		r.flush()
		close(r.queue)
	}
	r.mu.Unlock()
	select {
	case <-r.done:
	case <-time.After(closeTimeout):
	}
}
