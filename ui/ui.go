// Package ui runs the console on a terminal, as a Bubble Tea program. Keys and
// snapshots come in as messages, and what the panes of package views ask for goes out as commands.
package ui

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/tty"
)

// Config says what the console watches and what it may do.
type Config struct {
	// Databases are those that the operator can switch between. The console opens on the first.
	Databases []Database
	// AllDatabases makes each of Databases stand for its whole server.
	AllDatabases bool
	Interval     time.Duration
	Fstab        string
	StateDir     string
	ReadOnly     bool
	ASCII        bool
	NoMouse      bool
	// Notice, if set, is shown among the findings.
	Notice string
}

// A Database is one that the console can watch.
type Database struct{ Label, ConnString string }

// Run shows the live console until the operator quits or ctx ends. A change
// that is under way by then is finished first, even if the terminal has gone;
// only the end of ctx stops it.
func Run(ctx context.Context, config Config) error {
	if len(config.Databases) == 0 {
		return errors.New("ui: Config names no database")
	}
	if err := tty.Check(); err != nil {
		return err
	}
	shown, release := catchSignals(ctx)
	defer release()
	l := newLive(ctx, config)
	if err := l.watch(0, ""); err != nil {
		return err
	}
	err := runOnTerminal(shown, l, displayOptions(config.ASCII, config.NoMouse).Mouse)
	return cmp.Or(l.end(), err)
}
