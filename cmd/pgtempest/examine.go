package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
)

const (
	// diagnosisTime is long enough for steady rates.
	diagnosisTime = 4 * time.Second
	// longestDiagnosis is long enough to see two storms that come every 20 seconds.
	longestDiagnosis = 45 * time.Second
)

// A look says for how long to watch the server. Between the two times it goes on while a verdict is in doubt.
type look struct {
	effort      pgstat.Effort
	least, most time.Duration
	// only is the one finding that matters, and must be seen now. If it is empty, all matter, and history counts too.
	only  string
	quiet bool
}

var thoroughLook = look{effort: pgstat.Thorough, least: diagnosisTime, most: longestDiagnosis}

// examine takes a snapshot with all that the rules need, and applies them.
func (o *options) examine(ctx context.Context, choices connect.Choices, l look) (pgstat.Snapshot, []diagnose.Finding, error) {
	tell := func(format string, args ...any) {
		if !l.quiet && choices.All[0].Trouble == nil && isTerminal(os.Stderr) {
			fmt.Fprintf(os.Stderr, format, args...)
		}
	}
	tell("Watching the server for %s...\n", l.least)
	tellLonger := sync.OnceFunc(func() { tell("Watching for up to %s, to see whether the load lasts or comes back...\n", l.most) })
	var memory diagnose.Memory
	var ids []string
	if l.only != "" {
		ids = []string{l.only}
	} else if o.recall(ctx, choices, &memory) {
		l.most = l.least
	}
	snapshot, err := o.takeWhile(ctx, choices, l.effort, min(l.least, diagnosisTime), func(s *pgstat.Snapshot) bool {
		if s.WatchedFor < l.least {
			if s.WatchedFor > longestDiagnosis { // a snapshot holds only the last minute
				memory.Add(s.TakenAt, diagnose.Findings(*s))
			}
			return true
		}
		goOn := s.WatchedFor < l.most && diagnose.InDoubt(s, ids...)
		if goOn {
			tellLonger()
		}
		return goOn
	})
	return snapshot, memory.Findings(snapshot), err
}

// recall reads the findings that were recorded lately, since the last change to the server.
// It reports whether they cover the last minute, so that a long look would show nothing more.
func (o *options) recall(ctx context.Context, choices connect.Choices, memory *diagnose.Memory) bool {
	const lately, fresh = 15 * time.Minute, 15 * time.Second
	recording, err := o.historyPlace(ctx, choices).Open()
	if err != nil {
		return false // there is no history, or it is not this account's
	}
	now := time.Now()
	from := now.Add(-lately)
	events, _ := state.Dir(o.stateDir).Tail(100) // without a journal, nothing was changed
	for _, event := range events {
		outlived := event.At.Add(time.Minute) // a finding's figures are those of the minute before it
		if event.Command != "watch" && outlived.After(from) {
			from = outlived
		}
	}
	var first, last time.Time
	for sample := range recording.Stream(from, now) {
		if at := sample.Snapshot.TakenAt; sample.Snapshot.Server.Known() {
			if at.Sub(last) > fresh {
				first = at
			}
			last = at
			memory.Add(at, sample.Findings)
		}
	}
	return now.Sub(last) < fresh && last.Sub(first) > time.Minute
}
