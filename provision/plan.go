package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Step is one change.
type Step struct {
	ID    string // its kind, such as "mount"; a plan may have several of one kind
	Title string
	// Commands are the SQL that it runs, or the shell lines that do what it does.
	Commands []string
	Diff     string
}

// A Plan is a change that is ready for review. It holds no connection or lock.
type Plan struct {
	Title      string
	Steps      []Step   // none if there is nothing to change
	Warnings   []string // to read before saying yes
	Afterwards []string // to read once it is applied
	// Verify, if set, measures again after the last step. Apply puts what it returns first in Afterwards, or fails with its error.
	Verify func(context.Context) ([]string, error)

	target  Target
	command string // as the journal names it
	only    string // the database of an undo that leaves the others
	remake  maker
	actions []action // one for each step
	parts   []*Plan  // in place of actions
	// premises are the facts, beyond its steps, that the review rested on.
	premises []string
	// exclusive, if set, is the data directory of a server that only one plan may change at a time.
	exclusive string
	// remember, if set, stores the step that is about to begin. finish, if set, runs after the last.
	remember func(state.Run) error
	finish   func() error
}

// A maker observes and plans. It runs once for the review and again under the
// lock, and only the actions of the second plan are used.
type maker func(context.Context, *lazyConn) (*Plan, error)

// An action carries out a step, and may return a result to show.
type action func(context.Context, waiter) (string, error)

// A StepState is how far a step has come.
type StepState int

// Each step is Started, may be Waiting any number of times, and is Done unless it fails.
const (
	Started StepState = iota
	Waiting
	Done
)

// Progress is news of one step.
type Progress struct {
	Step   int // an index into Plan.Steps
	State  StepState
	Detail string // what it waits for, or its result
}

func (t Target) plan(ctx context.Context, command string, observe maker) (*Plan, error) {
	db := &lazyConn{connString: t.ConnString, command: command}
	defer db.close()
	plan, err := observe(ctx, db)
	if err != nil {
		return nil, err
	}
	plan.target, plan.command = t, command
	if t.Recycle && plan.has(drainStep) {
		if err := checkCanRecycle(ctx, db); err != nil {
			return nil, err
		}
		const ends = "While it waits, this plan ends the idle sessions that are in its way. "
		plan.Warnings = slices.Insert(plan.Warnings, 0, ends+recycleRule, recycleRisk)
	}
	if plan.remake == nil {
		plan.remake = observe
	}
	return plan, nil
}

func (p *Plan) add(step Step, do action) {
	p.Steps, p.actions = append(p.Steps, step), append(p.actions, do)
}

// addSQL adds a step that runs statements in any database.
func (p *Plan) addSQL(db *lazyConn, id, title string, statements ...string) {
	p.add(Step{ID: id, Title: title, Commands: statements}, db.sql(anyDatabase, statements...))
}

func (p *Plan) has(ids ...string) bool {
	return slices.ContainsFunc(p.Steps, func(step Step) bool { return slices.Contains(ids, step.ID) })
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) note(format string, args ...any) {
	p.Afterwards = append(p.Afterwards, fmt.Sprintf(format, args...))
}

// Apply carries out the plan, and calls progress, unless it is nil, on the way.
// It returns a [*RefusalError] if another run is under way or the plan no
// longer fits the facts. After any other error, or a crash, a new plan takes up
// the work where this one stopped.
func (p *Plan) Apply(ctx context.Context, progress func(Progress)) error {
	if len(p.Steps) == 0 {
		return nil
	}
	if progress == nil {
		progress = func(Progress) {}
	}
	if len(p.parts) > 0 {
		return p.applyParts(ctx, progress)
	}
	release, err := p.lock()
	if errors.Is(err, state.ErrLocked) {
		return refuse("wait for it to end, then run this again", "%v", err)
	}
	if err != nil {
		return err
	}
	defer release()

	db := &lazyConn{connString: p.target.ConnString, command: p.command}
	defer db.close()
	fresh, err := p.remake(ctx, db)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.Steps, fresh.Steps, sameStep) || !slices.Equal(p.premises, fresh.premises) {
		return refuse("review a new plan", "the server or the host has changed since this plan was made")
	}
	fresh.target, fresh.command = p.target, p.command
	for i, step := range fresh.Steps {
		db.endVisit()
		if err := fresh.run(ctx, db, i, progress); err != nil {
			return fmt.Errorf("step %d of %d (%s) stopped: %w", i+1, len(p.Steps), step.Title, asFailure(err))
		}
	}
	if fresh.finish != nil {
		err = fresh.finish()
	}
	if err != nil || p.Verify == nil {
		return err
	}
	db.close()
	return p.verify(ctx)
}

// ErrNotCured is in the error of a plan whose steps all ran, but did not do what it promised.
var ErrNotCured = errors.New("that did not help as promised")

func (p *Plan) verify(ctx context.Context) error {
	measured, err := p.Verify(ctx)
	if err != nil {
		return asFailure(err)
	}
	p.Afterwards = append(measured, p.Afterwards...)
	return nil
}

// asFailure keeps a refusal that comes up in mid-plan from claiming that nothing changed.
func asFailure(err error) error {
	if refusal, ok := errors.AsType[*RefusalError](err); ok {
		return errors.New(refusal.Error())
	}
	return err
}

func sameStep(a, b Step) bool {
	return a.ID == b.ID && a.Diff == b.Diff && slices.Equal(a.Commands, b.Commands)
}

// lock takes the state directory, and also the data directory, since two runs
// may name different state directories.
func (p *Plan) lock() (release func(), err error) {
	if p.exclusive == "" {
		return func() {}, nil
	}
	dataDir, err := os.OpenFile(p.exclusive, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, os.ErrNotExist) { // mount and unmount work without it
		return state.Dir(p.target.StateDir).Lock()
	}
	if err != nil {
		return nil, err
	}
	releaseServer, err := state.LockFile(dataDir)
	if err != nil {
		return nil, err
	}
	releaseHost, err := state.Dir(p.target.StateDir).Lock()
	if err != nil {
		releaseServer()
		return nil, err
	}
	return func() { releaseHost(); releaseServer() }, nil
}

// port is that of the server that the plan changes, or zero for a plan that works without one.
func (p *Plan) port() uint16 {
	if !slices.Contains([]string{"setup", "undo", "fix"}, p.command) {
		return 0
	}
	address, _ := connect.Parse(p.target.ConnString) // the plan has connected with it
	return address.Port
}

func (p *Plan) run(ctx context.Context, db *lazyConn, i int, progress func(Progress)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	step, journal := p.Steps[i], state.Dir(p.target.StateDir)
	event := state.Event{Command: p.command, DataDir: p.exclusive, Port: p.port(), Step: step.ID, Title: step.Title}
	begun := event
	begun.Outcome, begun.Commands, begun.Detail = state.Begun, step.Commands, step.Diff
	err := journal.Append(begun)
	if err == nil && p.remember != nil {
		err = p.remember(state.Run{Command: p.command, Step: step.ID, Title: step.Title, Only: p.only})
	}
	if err != nil {
		return fmt.Errorf("it cannot be journaled, so it was not begun: %w", err)
	}

	progress(Progress{Step: i, State: Started})
	wait := waiter{limit: p.target.Wait, report: func(what string) { progress(Progress{i, Waiting, what}) }}
	if p.target.Recycle && step.ID == drainStep {
		wait.recycler = &recycler{db: db}
	}
	event.Outcome = state.Done
	event.Detail, err = p.actions[i](ctx, wait)
	if err != nil {
		err = wait.recycler.partly(err)
		event.Outcome, event.Detail = state.Failed, err.Error()
	}
	r := wait.recycler
	if r != nil && len(r.ended) > 0 {
		event.Detail = strings.TrimSuffix(r.summary()+"; "+event.Detail, "; ")
	}
	if err := errors.Join(err, journal.Append(event)); err != nil {
		return err
	}
	progress(Progress{i, Done, event.Detail})
	return nil
}
