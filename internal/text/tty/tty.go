// Package tty takes over the terminal for a full-screen program, and hands it back.
package tty

import (
	"cmp"
	"errors"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

const (
	// The other screen, no cursor, no wrapping at the edge, and marked pastes.
	takeOver = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
	// Clearing first is for terminals that have no other screen.
	handBack = MouseOff + "\x1b[m\x1b[2J\x1b[H\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"

	// MouseOn has the terminal report clicks and the wheel, but no movement.
	MouseOn = "\x1b[?1000h\x1b[?1006h"
	// MouseOff lets the terminal select text again.
	MouseOff = "\x1b[?1006l\x1b[?1000l"
)

// The reasons that Check gives.
var (
	ErrNone = errors.New("the console needs a terminal: use ssh -t, or pgtempest status for one snapshot")
	ErrDumb = errors.New("TERM=dumb cannot show the console: set TERM, or use pgtempest status for one snapshot")
)

// ASCIIOnly reports whether the locale or the terminal rules out box drawing and partial blocks.
func ASCIIOnly() bool {
	name := os.Getenv("TERM")
	locale := strings.ToLower(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	// The Linux console's font lacks the partial blocks.
	return strings.HasPrefix(name, "vt") || name == "linux" || !strings.Contains(strings.ReplaceAll(locale, "-", ""), "utf8")
}

// Check returns why the console cannot run here, if it cannot.
func Check() error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		return ErrNone
	}
	if os.Getenv("TERM") == "dumb" {
		return ErrDumb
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

// Remember is for a process whose child takes the terminal over. The function that it
// returns restores the terminal, in case the child was killed.
func Remember() (restoreTerminal func()) {
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	return func() {
		if now, nowErr := term.GetState(fd); err == nil && nowErr == nil && *now != *before {
			restore(before)
		}
	}
}

// Patience is how long to wait for a terminal that does not read, before giving up on it.
const Patience = 500 * time.Millisecond

// restore ignores failures, which mean that the terminal has gone.
func restore(before *term.State) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = os.Stdout.WriteString(handBack)
	}()
	select {
	case <-written:
	case <-time.After(Patience):
	}
	_ = term.Restore(int(os.Stdin.Fd()), before)
}
