package pgtest

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Keys that have no letter.
const (
	Enter     = "\r"
	Escape    = "\x1b"
	Tab       = "\t"
	UpArrow   = "\x1b[A"
	DownArrow = "\x1b[B"
	CtrlC     = "\x03"
	CtrlU     = "\x15"
)

// A Terminal runs a program on a real pseudo-terminal, and emulates the screen.
// Like some real terminals, it never answers a query.
type Terminal struct {
	Cmd *exec.Cmd

	t      testing.TB
	pty    *os.File
	screen *vt.SafeEmulator
	exited chan struct{}

	mu     sync.Mutex
	output []byte
}

// NewTerminal starts cmd, and kills it when the test ends.
func NewTerminal(t testing.TB, cmd *exec.Cmd, width, height int) *Terminal {
	t.Helper()
	cmd.Env = append([]string{"TERM=xterm-256color", "LANG=C.UTF-8"}, cmd.Env...)
	attr := &syscall.SysProcAttr{}
	if cmd.SysProcAttr != nil {
		attr.Credential = cmd.SysProcAttr.Credential
	}
	attr.Setsid, attr.Setctty = true, true
	master, err := pty.StartWithAttrs(cmd, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}, attr)
	Must(t, err)
	// Only a non-blocking file can be closed during a read, which is how HangUp cuts the line.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	Must(t, err)
	Must(t, master.Close())
	Must(t, unix.SetNonblock(fd, true))

	screen := vt.NewSafeEmulator(width, height)
	term := &Terminal{Cmd: cmd, t: t, pty: os.NewFile(uintptr(fd), "pty"), screen: screen, exited: make(chan struct{})}
	go func() { _, _ = io.Copy(io.Discard, term.screen) }()
	go func() {
		_, _ = io.Copy(term, term.pty) // it ends when the last process lets go of the terminal
		_ = cmd.Wait()                 // Wait reports the exit code
		close(term.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		term.HangUp()
		<-term.exited
	})
	return term
}

// Write takes the program's output.
func (term *Terminal) Write(output []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.output = append(term.output, output...)
	return term.screen.Write(output)
}

// Output returns every byte that the program has sent.
func (term *Terminal) Output() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return string(term.output)
}

// Screen returns the text on the screen.
func (term *Terminal) Screen() string { return ansi.Strip(term.screen.Render()) }

// Press types keys.
func (term *Terminal) Press(keys ...string) {
	term.t.Helper()
	for _, key := range keys {
		_, err := term.pty.WriteString(key)
		Must(term.t, err)
	}
}

// Await waits until the screen shows all the texts, and returns it.
func (term *Terminal) Await(texts ...string) string {
	term.t.Helper()
	var screen string
	Eventually(term.t, func() error {
		screen = term.Screen()
		for _, text := range texts {
			if !strings.Contains(screen, text) {
				return fmt.Errorf("the screen lacks %q:\n%s", text, screen)
			}
		}
		return nil
	})
	return screen
}

// AwaitGone waits until the screen no longer shows the text.
func (term *Terminal) AwaitGone(text string) {
	term.t.Helper()
	Until(term.t, "the screen loses "+text, func() bool { return !strings.Contains(term.Screen(), text) })
}

// Resize changes the window's size.
func (term *Terminal) Resize(width, height int) {
	term.t.Helper()
	term.screen.Resize(width, height)
	term.control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(width), Row: uint16(height)})
	})
}

// Restored reports whether the terminal is as a shell expects it.
func (term *Terminal) Restored() bool {
	term.t.Helper()
	var modes *unix.Termios
	term.control(func(fd int) (err error) {
		modes, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	return modes.Lflag&unix.ECHO != 0 && modes.Lflag&unix.ICANON != 0 && !term.screen.IsAltScreen() && !term.screen.CursorHidden()
}

func (term *Terminal) control(do func(fd int) error) {
	term.t.Helper()
	raw, err := term.pty.SyscallConn()
	Must(term.t, err)
	Must(term.t, raw.Control(func(fd uintptr) { err = do(int(fd)) }))
	Must(term.t, err)
}

// HangUp cuts the line, as a dropped ssh connection does.
func (term *Terminal) HangUp() { _ = term.pty.Close() }

// Wait waits for the program to end and returns its exit code.
func (term *Terminal) Wait() int {
	term.t.Helper()
	Eventually(term.t, func() error {
		select {
		case <-term.exited:
			return nil
		default:
			return fmt.Errorf("the program still runs:\n%s", term.Screen())
		}
	})
	return term.Cmd.ProcessState.ExitCode()
}
