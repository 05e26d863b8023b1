package ui

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/internal/lab/bench"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// This file turns the slow actions of the panes into commands.

// A reply is a message for the pane that asked for it.
type reply interface{ deliver() (next tea.Cmd) }

// An answerMsg is the result of a query.
type answerMsg[T any] struct {
	value T
	err   error
	pane  func(T, error)
}

func (m answerMsg[T]) deliver() tea.Cmd {
	m.pane(m.value, m.err)
	return nil
}

// query is a command for work that changes nothing. It stops when the console leaves the database.
func query[T any](f *feed, pane func(T, error), work func() (T, error)) tea.Cmd {
	return func() tea.Msg {
		value, err := work()
		if f.ctx.Err() != nil {
			return nil
		}
		return answerMsg[T]{value, err, pane}
	}
}

func (l *live) statement(session pgstat.Session, done func(string, error)) {
	f := l.feed
	l.queue(query(f, done, func() (string, error) { return f.monitor.Statement(f.ctx, session) }))
}

func (l *live) tempTables(session pgstat.Session, done func([]pgstat.TempTable, error)) {
	f := l.feed
	l.queue(query(f, done, func() ([]pgstat.TempTable, error) { return f.monitor.TempTables(f.ctx, session) }))
}

func (l *live) survey(database string, done func(ramdisk.Survey, error)) {
	f := l.feed
	l.queue(query(f, done, func() (ramdisk.Survey, error) { return ramdisk.TakeSurvey(f.ctx, f.target, database) }))
}

func (l *live) plan(planner func(context.Context, provision.Target) (*provision.Plan, error), done func(*provision.Plan, error)) {
	f, target := l.feed, l.feed.target
	if l.latest.Only == "" && l.latest.Focus != "" { // the one that the console started on may be gone
		target.Server = target.Server.In(l.latest.Focus)
	}
	l.queue(query(f, done, func() (*provision.Plan, error) { return planner(f.ctx, target) }))
}

// A job is long work that reports progress of type P. It does not depend on the console or the terminal.
type job[P any] struct {
	// finish does the work, or waits for the call that is doing it.
	finish     func() error
	progress   chan P
	onProgress func(P)
	onDone     func(error)
}

type progressMsg[P any] struct {
	job      *job[P]
	progress P
}

func (m progressMsg[P]) deliver() tea.Cmd {
	m.job.onProgress(m.progress)
	return m.job.next
}

// answer is the reply of work that has no value to give.
func answer(err error, pane func(error)) reply {
	return answerMsg[struct{}]{err: err, pane: func(_ struct{}, err error) { pane(err) }}
}

func newJob[P any](work func(report func(P)) error, onProgress func(P), onDone func(error)) *job[P] {
	j := &job[P]{progress: make(chan P, 1024), onProgress: onProgress, onDone: onDone}
	j.finish = sync.OnceValue(func() error {
		err := work(func(p P) {
			select {
			case j.progress <- p:
			default: // a stalled terminal must not hold up the work
			}
		})
		close(j.progress)
		return err
	})
	return j
}

func (j *job[P]) start() tea.Cmd {
	return tea.Batch(j.next, func() tea.Msg {
		_ = j.finish() // next reports the error
		return nil
	})
}

// next is the command that waits for the job's next message.
func (j *job[P]) next() tea.Msg {
	if p, ok := <-j.progress; ok {
		return progressMsg[P]{j, p}
	}
	return answer(j.finish(), j.onDone)
}

// A runningChange is a plan that is being applied.
type runningChange struct {
	*job[provision.Progress]
	title         string
	consoleClosed atomic.Bool
}

func (l *live) apply(plan *provision.Plan, progress func(provision.Progress), done func(error)) (stop func()) {
	ctx, stop := context.WithCancel(l.ctx)
	change := &runningChange{title: plan.Title}
	change.job = newJob(func(report func(provision.Progress)) error {
		defer stop()
		err := plan.Apply(ctx, func(p provision.Progress) {
			if !change.consoleClosed.Load() {
				report(p)
			} else if p.State == provision.Done {
				fmt.Fprintln(os.Stderr, "done:", plain.Line(plan.Steps[p.Step].Title))
			}
		})
		if errors.Is(err, context.Canceled) {
			text := "stopped before the end: the steps marked ✓ are done, and you can start the same change again"
			if partly, ok := errors.AsType[*provision.PartlyDoneError](err); ok {
				text += ". So far, it " + partly.Done
			}
			return errors.New(text)
		}
		return err
	}, progress, func(err error) {
		l.change = nil
		l.refresh()
		done(err)
	})
	l.change = change
	l.queue(change.start())
	return stop
}

// finishWithoutConsole waits for the change, and prints its steps as they end.
func (c *runningChange) finishWithoutConsole() error {
	c.consoleClosed.Store(true)
	fmt.Fprintf(os.Stderr, "Finishing what is under way (Ctrl-C stops it): %s\n", plain.Line(c.title))
	return c.finish()
}

func (l *live) benchmark(progress func(float64, string), done func(func(int) []string, error)) (stop func()) {
	ctx, stop := context.WithCancel(l.feed.ctx)
	server := l.feed.target.Server
	var lines func(width int) []string
	run := newJob(func(report func(bench.Progress)) error {
		defer stop()
		result, err := bench.Options{}.Launch(ctx, server, report)
		if ctx.Err() != nil {
			return errors.New("the benchmark was stopped, and has cleaned up")
		}
		lines = func(width int) []string { return result.Lines(width, l.config.ASCII) }
		return err
	}, func(p bench.Progress) { progress(p.Done, p.Step) }, func(err error) { done(lines, err) })
	l.beforeExit = append(l.beforeExit, func() { _ = run.finish() }) // it removes its cluster
	l.queue(run.start())
	return stop
}
