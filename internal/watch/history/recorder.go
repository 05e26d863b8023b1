package history

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// DefaultRetention is how long samples are kept in a recording that was never told otherwise.
const DefaultRetention = 7 * units.Day

const (
	// backlog is how many samples wait for a disk that stalls.
	backlog = 300
	// Lag is how long a sample may wait to be written. Writing several at once costs a third as much for each.
	Lag = 4500 * time.Millisecond
	// closeTimeout is how long Close waits for a disk that stalls.
	closeTimeout = 5 * time.Second
)

var errStalled = errors.New("the disk does not keep up")

// A Recorder writes samples in the background. Of all the recorders on one
// directory only one writes, and another takes over when it ends.
type Recorder struct {
	// KeepShapes keeps the statements of findings, which have no literals. Set it before the first sample.
	KeepShapes bool

	queue chan *sample
	done  chan struct{}

	mu      sync.Mutex
	waiting []Sample
	queued  time.Time // when the last sample in the queue was taken
	closed  bool
	err     error
}

// Record starts a recorder, which keeps a sample a second at most. A retention
// of zero leaves the recording's own as it is.
func Record(dir string, retention time.Duration) *Recorder {
	return start(&writer{path: dir, retention: retention, alarms: onsetFinder{}})
}

// RecordIfAlone starts a recorder that writes only while none from [Record] does, and never
// blocks one. It is for a console, which may be suspended or refresh only once a minute.
func RecordIfAlone(dir string) *Recorder {
	return start(&writer{path: dir, onlyIfAlone: true, alarms: onsetFinder{}})
}

func start(w *writer) *Recorder {
	r := &Recorder{queue: make(chan *sample, backlog), done: make(chan struct{})}
	go r.run(w)
	return r
}

func (r *Recorder) run(w *writer) {
	defer crash.Guard()
	defer close(r.done)
	defer w.close()
	for sample := range r.queue {
		err := w.write(sample)
		if errors.Is(err, state.ErrLocked) {
			err = nil
		}
		r.mu.Lock()
		r.err = err
		r.mu.Unlock()
	}
}

// Add queues a sample. It never waits for the disk.
func (r *Recorder) Add(sample Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	if r.waiting = append(r.waiting, sample); sample.Snapshot.TakenAt.Sub(r.queued).Abs() >= Lag {
		r.queued = sample.Snapshot.TakenAt
		r.flush()
	}
}

func (r *Recorder) flush() {
	for _, waiting := range r.waiting {
		select {
		case r.queue <- storeSample(waiting, r.KeepShapes):
		default:
			r.err = errStalled
		}
	}
	r.waiting = nil
}

// Err tells why the latest sample was lost. The recorder tries again with each one.
func (r *Recorder) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		return nil
	}
	return fmt.Errorf("history is not being recorded: %w", r.err)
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
