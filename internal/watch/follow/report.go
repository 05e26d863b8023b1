package follow

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A reporter writes the log and the journal on a goroutine of its own, after the
// fact: a mount that waited for a write to disk could be too late.
type reporter struct {
	queue  chan report
	done   chan struct{}
	logged map[string]string // by topic; only the follower's own goroutine uses it
}

type report struct {
	line  string
	event *state.Event
}

func startReporter(config Config) *reporter {
	const longestQueue = 4096
	r := &reporter{queue: make(chan report, longestQueue), done: make(chan struct{}), logged: map[string]string{}}
	go func() {
		defer close(r.done)
		for report := range r.queue {
			if report.event != nil {
				if err := config.StateDir.Append(*report.event); err != nil {
					report.line += " (not journaled: " + err.Error() + ")"
				}
			}
			config.Log(report.line)
		}
	}()
	return r
}

func (r *reporter) close() {
	close(r.queue)
	<-r.done
}

func (r *reporter) send(report report) {
	select {
	case r.queue <- report:
	default: // the log or the disk hangs, and the protection must not
	}
}

func (r *reporter) log(line string) { r.send(report{line: line}) }

func (r *reporter) record(line string, event state.Event) {
	event.At, event.Command = time.Now().UTC(), "watch"
	r.send(report{line, &event})
}

func (r *reporter) logIfChanged(topic, line string) {
	if r.logged[topic] != line {
		r.logged[topic] = line
		r.log(line)
	}
}

func (r *reporter) forget(topic string) { delete(r.logged, topic) }
