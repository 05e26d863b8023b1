package job

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Reporter writes the log and the journal in the background, so that neither a full
// pipe nor a stalled disk holds up a job. Any goroutine may use it.
type Reporter struct {
	log     *queue[string]
	journal *queue[state.Event]

	mu     sync.Mutex
	topics map[string]string // the last line of each
}

// NewReporter starts a reporter. Log gets one line at a time, and may block.
func NewReporter(journal state.Dir, log func(string)) *Reporter {
	r := &Reporter{log: newQueue(log), topics: map[string]string{}}
	r.journal = newQueue(func(event state.Event) {
		if err := journal.Append(event); err != nil {
			r.Logf("That could not be journaled: %v", err)
		}
	})
	return r
}

// Log logs a line, which may hold text from the server.
func (r *Reporter) Log(line string) { r.log.add(line) }

// Logf is [Reporter.Log] with a format.
func (r *Reporter) Logf(format string, args ...any) { r.Log(fmt.Sprintf(format, args...)) }

// LogChange logs a line unless it was the last of its topic. An empty line only ends the topic.
func (r *Reporter) LogChange(topic, line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if line != r.topics[topic] && line != "" {
		r.Log(line)
	}
	r.topics[topic] = line
}

// Journal journals an action as the command watch, and logs line, or the event's title if that is empty.
func (r *Reporter) Journal(event state.Event, line string) {
	event.At, event.Command = time.Now().UTC(), "watch"
	r.Log(cmp.Or(line, event.Title))
	r.journal.add(event)
}

// Close writes what is queued, but gives up on a log or a journal that hangs.
func (r *Reporter) Close() {
	r.journal.close()
	r.log.close()
}

// A queue hands its items to a function, in order. While it is full, new items are lost.
type queue[T any] struct {
	items        chan T
	ending, done chan struct{}
}

func newQueue[T any](handle func(T)) *queue[T] {
	const longest = 1024
	q := &queue[T]{items: make(chan T, longest), ending: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(q.done)
		for {
			select {
			case item := <-q.items:
				handle(item)
			case <-q.ending:
				if len(q.items) == 0 {
					return
				}
			}
		}
	}()
	return q
}

func (q *queue[T]) add(item T) {
	select {
	case q.items <- item:
	default:
	}
}

func (q *queue[T]) close() {
	const patience = 2 * time.Second
	close(q.ending)
	select {
	case <-q.done:
	case <-time.After(patience):
	}
}
