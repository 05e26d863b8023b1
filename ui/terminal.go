package ui

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/tty"
	"github.com/pgtempest/pgtempest/views"
)

// displayOptions finds what the terminal can show from the environment, since a terminal may never answer a query.
func displayOptions(ascii, noMouse bool) views.Options {
	name := os.Getenv("TERM")
	options := views.Options{Colors: 16, ASCII: ascii || tty.ASCIIOnly(), Mouse: !noMouse && !strings.HasPrefix(name, "vt")}
	switch {
	case os.Getenv("NO_COLOR") != "" || strings.HasPrefix(name, "vt"):
		options.Colors = 0
	case strings.Contains(name, "256color") || os.Getenv("COLORTERM") != "":
		options.Colors = 256
	}
	return options
}

// copyToClipboard uses OSC 52, which works through ssh.
func copyToClipboard(text string) tea.Cmd {
	return func() tea.Msg {
		_, _ = os.Stdout.WriteString(ansi.SetSystemClipboard(plain.Text(text)))
		return nil
	}
}

// catchSignals keeps a dropped connection from killing the program in the middle
// of a change. SIGHUP and SIGQUIT end the returned context instead.
func catchSignals(ctx context.Context) (_ context.Context, release func()) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT)
	// SIGPIPE ends nothing, because a write to a server that has gone also raises it.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	return ctx, func() {
		stop()
		signal.Stop(brokenPipes)
	}
}

// A terminal wraps a model, and does the work of Bubble Tea's renderer with package paint.
type terminal struct {
	model  tea.Model
	screen *screen
}

// A mouseMsg turns the mouse on or off.
type mouseMsg bool

// runOnTerminal shows a model until it quits, the connection drops or ctx ends.
func runOnTerminal(ctx context.Context, model tea.Model, mouse bool) error {
	t := &terminal{model, newScreen()}
	defer close(t.screen.frames)
	t.screen.mouse.Store(mouse)
	defer crash.OnPanic(t.screen.handBack)()
	if err := t.screen.takeOver(); err != nil {
		return err
	}
	defer t.screen.handBack()

	// Bubble Tea would print a panic on the console's screen, which is then cleared.
	program := tea.NewProgram(t, tea.WithInput(&pasteGuard{File: os.Stdin}), tea.WithoutRenderer(), tea.WithoutSignalHandler(),
		tea.WithoutCatchPanics())
	// With tea.WithContext, it would close its input while it still reads from it.
	defer context.AfterFunc(ctx, program.Quit)()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer close(resized)
	defer signal.Stop(resized)
	go func() {
		defer crash.Guard()
		for range resized {
			program.Send(windowSize())
		}
	}()
	_, err := program.Run()
	if ctx.Err() != nil || errors.Is(err, syscall.EIO) {
		return nil
	}
	return err
}

func windowSize() tea.WindowSizeMsg {
	width, height, _ := term.GetSize(int(os.Stdout.Fd())) // a serial line has no size
	return tea.WindowSizeMsg{Width: cmp.Or(max(width, 0), 80), Height: cmp.Or(max(height, 0), 24)}
}

// Init implements tea.Model.
func (t *terminal) Init() tea.Cmd {
	start := guarded(t.model.Init())
	_, cmd := t.Update(windowSize())
	return tea.Batch(start, cmd)
}

// Update implements tea.Model.
func (t *terminal) Update(msg tea.Msg) (_ tea.Model, cmd tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		t.screen.inFull.Store(true)
	case mouseMsg:
		t.screen.mouse.Store(bool(msg))
	case tea.KeyMsg:
		if msg.Type == tea.KeyCtrlZ && t.suspend() != nil {
			return t, tea.Quit
		}
		if msg.Type == tea.KeyCtrlZ || msg.Type == tea.KeyCtrlL {
			return t.Update(windowSize())
		}
	}
	t.model, cmd = t.model.Update(msg)
	t.screen.show(t.model.View())
	return t, guarded(cmd)
}

// View implements tea.Model. There is no renderer to use it.
func (*terminal) View() string { return "" }

// guarded makes a panic in a command, or in any command of its batch, restore the terminal.
func guarded(cmd tea.Cmd) tea.Cmd {
	if cmd == nil {
		return nil
	}
	return func() tea.Msg {
		defer crash.Guard()
		msg := cmd()
		if batch, ok := msg.(tea.BatchMsg); ok {
			for i := range batch {
				batch[i] = guarded(batch[i])
			}
		}
		return msg
	}
}

func (t *terminal) suspend() error {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)
	t.screen.handBack()
	stop := func() {
		if syscall.Kill(0, syscall.SIGTSTP) == nil {
			// The kernel ignores the signal if no shell could resume the program, as under ssh -t.
			select {
			case <-resumed:
			case <-time.After(200 * time.Millisecond):
			}
		}
	}
	if l, connected := t.model.(*live); connected {
		l.feed.monitor.Away(stop) // a stopped program could not make way for a shutdown
	} else {
		stop()
	}
	return t.screen.takeOver()
}
