package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/state"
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

	target  Target
	command string // as the journal names it
	remake  maker
	actions []action // one for each step
	// premises are the facts, beyond its steps, that the review rested on.
	premises []string
	// exclusive, if set, is the data directory of a server that only one plan may change at a time.
	exclusive string
	// remember, if set, stores how far the plan has come: the step about to
	// begin, or nil after the last.
	remember func(*state.Run) error
}

// A maker observes and plans. It runs once for the review and again under the
// lock, and only the actions of the second plan are used.
type maker func(context.Context, *link) (*Plan, error)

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
	link := &link{connString: t.ConnString, command: command}
	defer link.close()
	plan, err := observe(ctx, link)
	if err != nil {
		return nil, err
	}
	plan.target, plan.command = t, command
	if plan.remake == nil {
		plan.remake = observe
	}
	return plan, nil
}

func (p *Plan) add(step Step, do action) {
	p.Steps, p.actions = append(p.Steps, step), append(p.actions, do)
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
	release, err := p.lock()
	if errors.Is(err, state.ErrLocked) {
		return refuse("wait for it to end, then run this again", "%v", err)
	}
	if err != nil {
		return err
	}
	defer release()

	link := &link{connString: p.target.ConnString, command: p.command}
	defer link.close()
	fresh, err := p.remake(ctx, link)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.Steps, fresh.Steps, sameStep) || !slices.Equal(p.premises, fresh.premises) {
		return refuse("review a new plan", "the server or the host has changed since this plan was made")
	}
	fresh.target, fresh.command = p.target, p.command
	for i, step := range fresh.Steps {
		if err := fresh.run(ctx, i, progress); err != nil {
			return fmt.Errorf("step %d of %d (%s) stopped: %w", i+1, len(p.Steps), step.Title, asFailure(err))
		}
	}
	return fresh.store(nil)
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

func (p *Plan) store(run *state.Run) error {
	if p.remember == nil {
		return nil
	}
	return p.remember(run)
}

func (p *Plan) run(ctx context.Context, i int, progress func(Progress)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	step, journal := p.Steps[i], state.Dir(p.target.StateDir)
	event := state.Event{Command: p.command, DataDir: p.exclusive, Step: step.ID, Title: step.Title}
	begun := event
	begun.Outcome, begun.Commands, begun.Detail = state.Begun, step.Commands, step.Diff
	err := journal.Append(begun)
	if err == nil {
		err = p.store(&state.Run{Command: p.command, Step: step.ID})
	}
	if err != nil {
		return fmt.Errorf("it cannot be journaled, so it was not begun: %w", err)
	}

	progress(Progress{Step: i, State: Started})
	wait := waiter{p.target.Wait, func(what string) { progress(Progress{i, Waiting, what}) }}
	event.Outcome = state.Done
	if event.Detail, err = p.actions[i](ctx, wait); err != nil {
		event.Outcome, event.Detail = state.Failed, err.Error()
	}
	if err := errors.Join(err, journal.Append(event)); err != nil {
		return err
	}
	progress(Progress{i, Done, event.Detail})
	return nil
}
