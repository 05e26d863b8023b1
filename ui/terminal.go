package ui

import (
	"cmp"
	"encoding/base64"
	"errors"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/pgtempest/pgtempest/internal/plain"
	"github.com/pgtempest/pgtempest/ui/internal/noquery"
	"github.com/pgtempest/pgtempest/ui/internal/paint"
	"github.com/pgtempest/pgtempest/views"
)

func init() { noquery.Done() }

const (
	// The other screen, no cursor, no wrapping at the edge, and marked pastes.
	takeOver = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
	// Clearing first is for terminals that have no other screen.
	handBack = "\x1b[m\x1b[2J\x1b[H\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// A terminal is the screen that the console has taken over.
type terminal struct {
	mu            sync.Mutex
	before        *term.State // nil while it is handed back
	painter       paint.Painter
	width, height int
}

// CheckTerminal returns why the console cannot run here, if it cannot.
func CheckTerminal() error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("the console needs a terminal: use ssh -t, or pgtempest status for one snapshot")
	}
	if os.Getenv("TERM") == "dumb" {
		return errors.New("TERM=dumb cannot show the console: set TERM, or use pgtempest status for one snapshot")
	}
	return nil
}

// abilities reads the environment; the terminal itself is never asked.
func abilities(ascii bool) views.Options {
	name := os.Getenv("TERM")
	hardware := strings.HasPrefix(name, "vt")
	locale := strings.ToLower(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	options := views.Options{
		Colors: 16,
		// The Linux console's font lacks the partial blocks.
		ASCII: ascii || hardware || name == "linux" || !strings.Contains(strings.ReplaceAll(locale, "-", ""), "utf8"),
	}
	switch {
	case os.Getenv("NO_COLOR") != "" || hardware:
		options.Colors = 0
	case strings.Contains(name, "256color") || os.Getenv("COLORTERM") != "":
		options.Colors = 256
	}
	return options
}

func (t *terminal) open() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var err error
	if t.before, err = term.MakeRaw(int(os.Stdin.Fd())); err != nil {
		return err
	}
	t.measure()
	_, err = os.Stdout.WriteString(takeOver)
	return err
}

// measure also has the next frame painted whole.
func (t *terminal) measure() {
	width, height, _ := term.GetSize(int(os.Stdout.Fd())) // a serial line has no size
	t.width, t.height, t.painter = cmp.Or(max(width, 0), 80), cmp.Or(max(height, 0), 24), paint.Painter{}
}

// close ignores failures, which mean that the terminal has gone.
func (t *terminal) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.before != nil {
		_, _ = os.Stdout.WriteString(handBack)
		_ = term.Restore(int(os.Stdin.Fd()), t.before)
		t.before = nil
	}
}

func (t *terminal) show(console *views.Console) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.before == nil {
		return
	}
	if changes := t.painter.Paint(console.Render(t.width, t.height)); len(changes) > 0 {
		_, _ = os.Stdout.Write(changes) // a terminal that has gone ends the console through its input
	}
}

// copy sets the clipboard with OSC 52, which works through ssh.
func (*terminal) copy(text string) {
	_, _ = os.Stdout.WriteString("\x1b]52;c;" + base64.StdEncoding.EncodeToString([]byte(plain.Text(text))) + "\a")
}

// GuardTerminal is for a process that runs the console in a child. Restore
// hands the terminal back if the child was killed before it could.
func GuardTerminal() (restore func()) {
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	return func() {
		if now, nowErr := term.GetState(fd); err == nil && nowErr == nil && *now != *before {
			(&terminal{before: before}).close()
		}
	}
}
