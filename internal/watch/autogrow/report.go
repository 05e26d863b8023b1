package autogrow

import (
	"fmt"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A reporter logs and journals in the background, so its caller never waits.
// If a queue is full, the item is dropped.
type reporter struct {
	lines  chan string
	events chan state.Event
	ending chan struct{}
	busy   sync.WaitGroup
}

func newReporter(journal state.Dir, log func(string)) *reporter {
	const queue = 256
	r := &reporter{lines: make(chan string, queue), events: make(chan state.Event, queue), ending: make(chan struct{})}
	r.busy.Go(func() { drain(r.lines, r.ending, log) })
	r.busy.Go(func() {
		drain(r.events, r.ending, func(event state.Event) {
			if err := journal.Append(event); err != nil {
				r.log(fmt.Sprintf("That could not be journaled: %v", err))
			}
		})
	})
	return r
}

// drain handles what is queued, until it is told to end and nothing is left.
func drain[T any](queue <-chan T, ending <-chan struct{}, handle func(T)) {
	for {
		select {
		case item := <-queue:
			handle(item)
		case <-ending:
			if len(queue) == 0 {
				return
			}
		}
	}
}

func sendOrDrop[T any](queue chan<- T, item T) {
	select {
	case queue <- item:
	default:
	}
}

func (r *reporter) log(line string) { sendOrDrop(r.lines, line) }

func (r *reporter) action(event state.Event) {
	event.At, event.Command = time.Now().UTC(), "watch"
	r.log(event.Title)
	sendOrDrop(r.events, event)
}

func (r *reporter) close() {
	const timeout = 3 * time.Second
	close(r.ending)
	ended := make(chan struct{})
	go func() { r.busy.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(timeout):
	}
}
