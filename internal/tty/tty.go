// Package tty takes over the terminal for a full-screen program, and hands it back.
package tty

import (
	"errors"
	"os"

	"golang.org/x/term"
)

const (
	// The other screen, no cursor, no wrapping at the edge, and marked pastes.
	takeOver = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
	// Clearing first is for terminals that have no other screen.
	handBack = "\x1b[m\x1b[2J\x1b[H\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// Check returns why the console cannot run here, if it cannot.
func Check() error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("the console needs a terminal: use ssh -t, or pgtempest status for one snapshot")
	}
	if os.Getenv("TERM") == "dumb" {
		return errors.New("TERM=dumb cannot show the console: set TERM, or use pgtempest status for one snapshot")
	}
	return nil
}

// TakeOver puts the terminal in raw mode, on its other screen.
func TakeOver() (undo func(), err error) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return nil, err
	}
	_, err = os.Stdout.WriteString(takeOver)
	return func() { restore(before) }, err
}

// Guard is for a process whose child takes the terminal over. Mend hands it
// back if the child was killed before it could.
func Guard() (mend func()) {
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	return func() {
		if now, nowErr := term.GetState(fd); err == nil && nowErr == nil && *now != *before {
			restore(before)
		}
	}
}

// restore ignores failures, which mean that the terminal has gone.
func restore(before *term.State) {
	_, _ = os.Stdout.WriteString(handBack)
	_ = term.Restore(int(os.Stdin.Fd()), before)
}
