// Package ui runs the console on a terminal, as a Bubble Tea program. Keys and
// snapshots come in as messages, and what the panes of package views ask for goes out as commands.
package ui

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/tty"
)

// Config says what the console watches and what it may do.
type Config struct {
	// Choices are what the operator can switch between. The console opens on the first.
	Choices  []Choice
	Interval time.Duration
	Fstab    string
	StateDir string
	ReadOnly bool
	ASCII    bool
	NoMouse  bool
	// Notice, if set, is shown among the findings.
	Notice string
}

// A Choice is a server that the console can watch, or Only one database of it.
type Choice struct {
	Label  string
	Server connect.Config
	Only   string
}

// Run shows the live console until the operator quits or ctx ends. A change
// that is under way by then is finished first, even if the terminal has gone;
// only the end of ctx stops it.
func Run(ctx context.Context, config Config) error {
	if len(config.Choices) == 0 {
		return errors.New("ui: Config names no server")
	}
	if err := tty.Check(); err != nil {
		return err
	}
	shown, release := catchSignals(ctx)
	defer release()
	l := newLive(ctx, config)
	l.watch(0)
	err := runOnTerminal(shown, l, displayOptions(config.ASCII, config.NoMouse).Mouse)
	return cmp.Or(l.end(), err)
}
