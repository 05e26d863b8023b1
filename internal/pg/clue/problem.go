package clue

import (
	"io/fs"
	"slices"
	"strings"
)

// These words in a reading's Problem mean that nothing is broken: the connection
// has its limits, or the reading was left out to spare the server.
const (
	Remote     = "the server is on another host or in a container: run pgtempest there"
	NoAccess   = "this account may not read the server's files: run pgtempest with sudo"
	NeedsGrant = "needs GRANT"
	Closed     = "connections are turned off (ALLOW_CONNECTIONS false)"
	Contended  = "pg_locks is not read while sessions wait on LockManager"
	Postponed  = "put off to spare the server: pgtempest doctor looks at once"
)

// IsFailure reports whether a Problem means that a reading failed, and not that it was out of reach or left out.
func IsFailure(problem string) bool {
	expected := []string{Remote, NoAccess, NeedsGrant, Closed, Contended, Postponed, fs.ErrPermission.Error()}
	return !slices.ContainsFunc(expected, func(words string) bool { return strings.Contains(problem, words) })
}

// WhyUnknown returns "" for a known reading. One that has not been tried yet is [Postponed].
func (r Reading[T]) WhyUnknown() string {
	if !r.Known && r.Problem == "" {
		return Postponed
	}
	return r.Problem
}
