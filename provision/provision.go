// Package provision plans and applies every change that pgtempest makes to a
// PostgreSQL server or its host.
//
// A [Target] names the server. The Plan functions of the packages ramdisk, fix and service look at what
// is there, change nothing, and return either a [*RefusalError] or a [Plan] of the steps that are missing:
//
//	plan, err := ramdisk.PlanSetup(ctx, target, ramdisk.Spec{Size: 1 << 30})
//	// Show plan.Steps and plan.Warnings, and ask.
//	err = plan.Apply(ctx, showProgress)
//
// Text in plans and errors may come from the server, and is not made safe for a terminal.
package provision

import (
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Target is a server, and the files of its host that a plan may change.
type Target struct {
	Server   connect.Config // zero for a plan that makes no connection
	Fstab    string
	StateDir string
	// Wait bounds each wait for sessions to let go, or for somebody else's
	// change. Zero means a minute.
	Wait time.Duration
	// Recycle lets a setup or an undo that waits for a pool end its idle sessions, by the rule of fix.PlanRecycle.
	Recycle bool
}

// A RefusalError is a safety check's no. Nothing has been changed.
type RefusalError struct {
	Cause, Next string
	Commands    []string // that carry out Next
	Standbys    bool     // Spec.StandbysReady lifts it
}

func (e *RefusalError) Error() string { return e.Cause + ": " + e.Next }

// Refuse takes the cause as a format.
func Refuse(next, cause string, args ...any) *RefusalError {
	return &RefusalError{Cause: fmt.Sprintf(cause, args...), Next: next}
}

// With adds the commands that carry out the next step.
func (e *RefusalError) With(commands ...string) *RefusalError {
	e.Commands = commands
	return e
}

// CheckJournal refuses a target whose changes could not be journaled.
func (t Target) CheckJournal() error {
	if err := state.Dir(t.StateDir).Writable(); err != nil {
		return Refuse("name a directory that this account can write to with --state-dir", "the journal cannot be kept (%v)", err)
	}
	return nil
}

// A PartlyDoneError is that of a step which had changed something when it stopped.
type PartlyDoneError struct {
	Done  string // such as "ended 4 sessions"
	Cause error
}

func (e *PartlyDoneError) Error() string { return e.Cause.Error() + " (so far: " + e.Done + ")" }
func (e *PartlyDoneError) Unwrap() error { return e.Cause }

// Partly adds to an error what had been done, if there is an error and anything had.
func Partly(err error, done string) error {
	if err == nil || done == "" {
		return err
	}
	return &PartlyDoneError{done, err}
}
