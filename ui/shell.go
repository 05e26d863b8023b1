package ui

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/views"
)

// A shell is the Bubble Tea model. All else that touches the console does so
// through post, so the console needs no lock and a key never waits for the server.
type shell struct {
	console  *views.Console
	terminal terminal
	posted   chan callback
	quitting bool
}

// A callback runs between two frames.
type callback func()

func newShell() *shell {
	// Deep enough that a stalled terminal never holds up a plan that is reporting its steps.
	return &shell{posted: make(chan callback, 4096)}
}

func (s *shell) post(ctx context.Context, run callback) {
	select {
	case s.posted <- run:
	case <-ctx.Done():
	}
}

// offer is post for news that later news replaces, and that may be dropped.
func (s *shell) offer(run callback) {
	if len(s.posted) < cap(s.posted)/2 {
		s.posted <- run
	}
}

func (s *shell) quit() { s.quitting = true }

// run shows the console until the operator quits, the line drops or ctx ends.
func (s *shell) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// Bubble Tea does not handle SIGHUP, which would kill a plan halfway. These stay caught after it ends.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGHUP, syscall.SIGQUIT)
	signal.Ignore(syscall.SIGPIPE) // it also comes from a write to a server that has gone

	if err := s.terminal.open(); err != nil {
		return err
	}
	defer s.terminal.close()
	program := tea.NewProgram(s, tea.WithContext(ctx), tea.WithoutRenderer(), tea.WithoutSignalHandler(), tea.WithoutCatchPanics())
	go func() {
		for {
			select {
			case run := <-s.posted:
				program.Send(run)
			case received := <-signals:
				if received == syscall.SIGWINCH {
					program.Send(callback(s.terminal.measure))
				} else {
					stop()
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	_, err := program.Run()
	if ctx.Err() != nil || errors.Is(err, syscall.EIO) {
		return nil
	}
	return err
}

// Init implements tea.Model.
func (*shell) Init() tea.Cmd { return nil }

// Update implements tea.Model.
func (s *shell) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case callback:
		msg()
	case tea.KeyMsg:
		s.press(msg)
	}
	if s.quitting {
		return s, tea.Quit
	}
	return s, nil
}

func (s *shell) press(key tea.KeyMsg) {
	// Over a slow line, Esc and the next key arrive together and look like Alt.
	if key.Alt {
		s.console.Press("esc")
		key.Alt = false
	}
	switch {
	case key.Paste:
		s.console.Paste(string(key.Runes))
	case key.Type == tea.KeyRunes:
		for _, r := range key.Runes {
			s.console.Press(string(r))
		}
	case key.Type == tea.KeyCtrlJ:
		s.console.Press("enter")
	case key.Type == tea.KeyCtrlL:
		s.terminal.measure()
	case key.Type == tea.KeyCtrlZ:
		s.suspend()
	default:
		s.console.Press(key.String())
	}
}

func (s *shell) suspend() {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)
	s.terminal.close()
	if syscall.Kill(0, syscall.SIGTSTP) == nil {
		// With no shell to resume it, as under ssh -t, the kernel ignores the signal.
		select {
		case <-resumed:
		case <-time.After(200 * time.Millisecond):
		}
	}
	s.quitting = s.terminal.open() != nil
}

// View implements tea.Model. It paints the screen itself, at once and only where it changed.
func (s *shell) View() string {
	s.terminal.show(s.console)
	return ""
}
