package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/aymanbagabas/go-udiff"

	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Step is one change.
type Step struct {
	ID    string // its kind, such as "mount"; a plan may have several of one kind
	Title string
	// Commands are the SQL that it runs, or the shell lines that do what it does.
	Commands []string
	Diff     string
	// Change is set on the step with which a database's work may begin to cost less, or more again.
	Change *state.Change
}

// A Plan is a change that is ready for review. It holds no connection or lock.
type Plan struct {
	Title      string
	Steps      []Step   // none if there is nothing to change
	Warnings   []string // to read before saying yes
	Afterwards []string // to read once it is applied
	// Verify, if set, measures again after the last step. Apply puts what it returns first in Afterwards, or fails with its error.
	Verify func(context.Context) ([]string, error)

	// Premises are the facts, beyond its steps, that the review rested on.
	Premises []string
	// Exclusive, if set, is the data directory of a server that only one plan may change at a time.
	Exclusive string
	// Remember, if set, stores the step that is about to begin. Finish, if set, runs after the last.
	Remember func(state.Run) error
	Finish   func() error

	target  Target
	command string // as the journal names it
	remake  Maker
	actions []Action // one for each step
	parts   []*Plan  // in place of actions
}

// A Maker observes and plans. It runs once for the review and again under the
// lock, and only the actions of the second plan are used.
type Maker func(context.Context, *DB) (*Plan, error)

// An Action carries out a step, and may return a result to show.
type Action func(context.Context, Waiter) (string, error)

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

// Plan returns what a maker plans for a command.
func (t Target) Plan(ctx context.Context, command string, maker Maker) (*Plan, error) {
	db := t.DB(command)
	defer db.Close()
	plan, err := maker(ctx, db)
	if err != nil {
		return nil, err
	}
	plan.target, plan.command, plan.remake = t, command, maker
	return plan, nil
}

// Add appends a step.
func (p *Plan) Add(step Step, do Action) {
	p.Steps, p.actions = append(p.Steps, step), append(p.actions, do)
}

// Do appends a step that waits for nobody, and has no result to show.
func (p *Plan) Do(id, title string, commands []string, do func(context.Context) error) {
	p.Add(Step{ID: id, Title: title, Commands: commands}, func(ctx context.Context, _ Waiter) (string, error) { return "", do(ctx) })
}

// AddSQL appends a step that runs statements.
func (p *Plan) AddSQL(db *DB, id, title string, statements ...string) {
	p.Do(id, title, statements, func(ctx context.Context) error { return db.Exec(ctx, statements...) })
}

// Mark says that a change is made by the step that was added last, if there is one.
func (p *Plan) Mark(change state.Change) {
	if len(p.Steps) > 0 {
		p.Steps[len(p.Steps)-1].Change = &change
	}
}

// Has reports whether the plan has a step of one of these kinds.
func (p *Plan) Has(ids ...string) bool {
	return slices.ContainsFunc(p.Steps, func(step Step) bool { return slices.Contains(ids, step.ID) })
}

// Warn adds to the Warnings.
func (p *Plan) Warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// Note adds to Afterwards.
func (p *Plan) Note(format string, args ...any) {
	p.Afterwards = append(p.Afterwards, fmt.Sprintf(format, args...))
}

// Apply carries out the plan, and calls progress, unless it is nil, on the way.
// It returns a [*RefusalError] if another run is under way or the plan no
// longer fits the facts. After any other error, or a crash, a new plan takes up
// the work where this one stopped.
func (p *Plan) Apply(ctx context.Context, progress func(Progress)) error {
	if progress == nil {
		progress = func(Progress) {}
	}
	if len(p.parts) > 0 || len(p.Steps) == 0 {
		return p.applyParts(ctx, progress)
	}
	release, err := p.lock()
	if errors.Is(err, state.ErrLocked) {
		return Refuse("wait for it to end, then run this again", "%v", err)
	}
	if err != nil {
		return err
	}
	defer release()

	db := p.target.DB(p.command)
	defer db.Close()
	fresh, err := p.remake(ctx, db)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.Steps, fresh.Steps, sameStep) || !slices.Equal(p.Premises, fresh.Premises) {
		return Refuse("review a new plan", "the server or the host has changed since this plan was made")
	}
	fresh.target, fresh.command = p.target, p.command
	for i, step := range fresh.Steps {
		db.EndVisit()
		if err := fresh.run(ctx, i, progress); err != nil {
			return fmt.Errorf("step %d of %d (%s) stopped: %w", i+1, len(p.Steps), step.Title, asFailure(err))
		}
	}
	if fresh.Finish != nil {
		err = fresh.Finish()
	}
	if err != nil || p.Verify == nil {
		return err
	}
	db.Close()
	measured, err := p.Verify(ctx)
	if err == nil {
		p.Afterwards = append(measured, p.Afterwards...)
	}
	return asFailure(err)
}

// ErrNotCured is in the error of a plan whose steps all ran, but did not do what it promised.
var ErrNotCured = errors.New("that did not help as promised")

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
	if p.Exclusive == "" {
		return func() {}, nil
	}
	dataDir, err := os.OpenFile(p.Exclusive, os.O_RDONLY|syscall.O_DIRECTORY, 0)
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

func (p *Plan) run(ctx context.Context, i int, progress func(Progress)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	step, journal := p.Steps[i], state.Dir(p.target.StateDir)
	event := state.Event{Command: p.command, DataDir: p.Exclusive, Step: step.ID, Title: step.Title}
	if p.command != "service" {
		event.Port = p.target.Server.Port
	}
	begun := event
	begun.Outcome, begun.Commands, begun.Detail = state.Begun, step.Commands, step.Diff
	err := journal.Append(begun)
	if err == nil && p.Remember != nil {
		err = p.Remember(state.Run{Command: state.Command(p.command), Step: step.ID, Title: step.Title})
	}
	if err != nil {
		return fmt.Errorf("the step was not begun, since the journal cannot be written: %w", err)
	}

	progress(Progress{Step: i, State: Started})
	wait := Waiter{Limit: p.target.Wait, Report: func(what string) { progress(Progress{i, Waiting, what}) }}
	event.Outcome, event.Change = state.Done, step.Change
	event.Detail, err = p.actions[i](ctx, wait)
	if err != nil {
		event.Outcome, event.Detail, event.Change = state.Failed, err.Error(), nil
	}
	if err := errors.Join(err, journal.Append(event)); err != nil {
		return err
	}
	progress(Progress{i, Done, event.Detail})
	return nil
}

// Diff shows the changed lines alone, since others may hold passwords. A missing final
// line break would bring in the last of those.
func Diff(path, before, after string) (string, error) {
	if before != "" && !strings.HasSuffix(before, "\n") {
		before, after = before+"\n", after+"\n"
	}
	return udiff.ToUnified(path, path, before, udiff.Lines(before, after), 0)
}
