package pgstat

import (
	"cmp"
	"errors"
	"io/fs"
	"time"
)

// A Reading is a value with its age, or the reason that there is none.
type Reading[T any] struct {
	Value T
	At    time.Time // when Value was read; zero if it never was
	// Missing is why the latest attempt gave nothing. Value, if any, is then stale.
	Missing *Reason
}

// Known reports whether Value is the result of the latest attempt.
func (r Reading[T]) Known() bool { return !r.At.IsZero() && r.Missing == nil }

// OrZero is Value if it is known, so that nothing is concluded from a stale one.
func (r Reading[T]) OrZero() (value T) {
	if r.Known() {
		return r.Value
	}
	return value
}

// WhyUnknown is nil for a known reading. One that has not been tried yet is [ErrPostponed].
func (r Reading[T]) WhyUnknown() *Reason {
	if r.At.IsZero() {
		return cmp.Or(r.Missing, ErrPostponed)
	}
	return r.Missing
}

// Derive makes a reading with the age and the reason of another.
func Derive[T, U any](from Reading[T], value U) Reading[U] {
	return Reading[U]{Value: value, At: from.At, Missing: from.Missing}
}

// A Reason is why a reading is missing. Code goes by its Kind; its Text is only for people.
type Reason struct { //nolint:errname // most reasons are no failure
	Kind ReasonKind
	Text string
}

// A ReasonKind tells a failure from a limit of the connection, and from a reading that was left out to spare the server.
type ReasonKind int

// The kinds of reason.
const (
	Failed        ReasonKind = iota
	LockTableFull            // the server refused for lack of shared memory
	Remote
	NoAccess
	NeedsGrant
	Closed
	Contended
	Postponed
	Hidden // by a setting of the server's build
)

// The reasons whose words are always the same.
var (
	ErrRemote    = &Reason{Remote, "the server is on another host or in a container: run pgtempest there"}
	ErrNoAccess  = &Reason{NoAccess, "this account may not read the server's files: run pgtempest with sudo"}
	ErrClosed    = &Reason{Closed, "connections are turned off (ALLOW_CONNECTIONS false)"}
	ErrContended = &Reason{Contended, "pg_locks is not read while sessions wait on LockManager"}
	ErrPostponed = &Reason{Postponed, "not read yet; to read it now, run pgtempest doctor"}
)

// ReasonOf gives the reason for an error, or nil for none. It has the kind of a reason that the error wraps.
func ReasonOf(err error) *Reason {
	if err == nil {
		return nil
	}
	reason := &Reason{Text: err.Error()}
	if wrapped, ok := errors.AsType[*Reason](err); ok {
		reason.Kind = wrapped.Kind
	} else if errors.Is(err, fs.ErrPermission) {
		reason.Kind = NoAccess
	}
	return reason
}

// Error is the text, or "" for no reason.
func (r *Reason) Error() string {
	if r == nil {
		return ""
	}
	return r.Text
}

// Err is the reason as an error, which is nil if there is no reason.
func (r *Reason) Err() error {
	if r == nil {
		return nil
	}
	return r
}

// Is lets [errors.Is] compare reasons by their kind.
func (r *Reason) Is(target error) bool {
	other, ok := target.(*Reason)
	return ok && r != nil && r.Kind == other.Kind && r.Kind != Failed
}

// IsFailure reports whether something is broken, and the reading was not just out of reach or left out.
func (r *Reason) IsFailure() bool { return r != nil && r.Kind <= LockTableFull }

// A Rate is a change per second. It takes two readings to know one.
type Rate struct {
	PerSecond float64
	Known     bool
}

// An Effort says how hard to look.
type Effort int

// The efforts, the least first.
const (
	// Steady keeps to the budget, so that it can go on for ever. What is costly is read late or seldom.
	Steady Effort = iota
	// Quick reads at once what is cheap, and leaves out the rest.
	Quick
	// Complete puts nothing off and skips nothing, but takes only a sample of a large catalog.
	Complete
	// Thorough also scans the catalogs of the worst databases, and listens longer for statements.
	Thorough
)
