package ui

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	tea "github.com/charmbracelet/bubbletea"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/provision"
)

// The tests run their own binary on a terminal, as a program that uses this package.
const programVariable = "UI_TEST_PROGRAM"

func TestMain(m *testing.M) {
	name := os.Getenv(programVariable)
	if name == "" {
		os.Exit(m.Run())
	}
	if err := program(context.Background(), name, os.Args[1]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func startProgram(t *testing.T, name string) *pgtest.Terminal {
	t.Helper()
	cmd := exec.Command(os.Args[0], t.TempDir())
	cmd.Env = []string{programVariable + "=" + name}
	term := pgtest.NewTerminal(t, cmd, 80, 24)
	term.Await("1 Overview")
	if term.Restored() {
		t.Fatal("the console does not have the terminal")
	}
	return term
}

func program(ctx context.Context, name, dir string) (err error) {
	// The directory has no server, so the console keeps trying to connect.
	server, err := connect.Parse("host=" + dir)
	if err != nil {
		return err
	}
	config := Config{Choices: []Choice{{Server: server}}, Fstab: dir + "/fstab", StateDir: dir}
	switch name {
	case "Run":
		err = Run(ctx, config)
	case "Replay":
		err = Replay(ctx, ReplayConfig{Dir: "../internal/watch/history/testdata/format1"})
	default:
		l := newLive(ctx, config)
		l.watch(0)
		err = runOnTerminal(ctx, faulty{l, faults[name]}, true)
	}
	if err != nil {
		return err
	}
	// It waits for a signal, or for Enter and then writes to a broken pipe.
	fmt.Println("returned")
	_, _ = fmt.Scanln()
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	reader.Close()
	if err := unix.Dup3(int(writer.Fd()), int(os.Stdout.Fd()), 0); err != nil {
		return err
	}
	_, err = io.WriteString(os.Stdout, "nobody reads this")
	return err
}

func TestSignalsAreGivenBack(t *testing.T) {
	for _, name := range []string{"Run", "Replay"} {
		for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE} {
			t.Run(name+"/"+signal.String(), func(t *testing.T) {
				t.Parallel()
				term := startProgram(t, name)
				term.Press("q")
				term.Await("returned")
				if signal == syscall.SIGPIPE {
					term.Press(pgtest.Enter)
				} else {
					pgtest.Must(t, term.Cmd.Process.Signal(signal))
				}
				term.Wait()
				dumped := signal == syscall.SIGQUIT && strings.Contains(term.Output(), "SIGQUIT: quit")
				status := term.Cmd.ProcessState.Sys().(syscall.WaitStatus)
				if status.Signal() != signal && !dumped {
					t.Errorf("the signal did not end the program: %v", term.Cmd.ProcessState)
				}
			})
		}
	}
}

func fail() tea.Msg { panic("on purpose") }

// faults panic in each kind of goroutine that the console has.
var faults = map[string]func(*live){
	"update":  func(*live) { fail() },
	"command": func(l *live) { l.queue(fail) },
	"batch":   func(l *live) { l.queue(l.feed.nextPast, tea.Batch(l.feed.nextPast, fail)) },
	"query": func(l *live) {
		l.plan(func(context.Context, provision.Target) (*provision.Plan, error) { panic("on purpose") }, nil)
	},
	"job": func(l *live) { l.queue(newJob(func(func(int)) error { panic("on purpose") }, nil, nil).start()) },
	"goroutine": func(*live) {
		go func() {
			defer crash.Guard()
			fail()
		}()
	},
}

// faulty is the live console, with a fault on every key.
type faulty struct {
	*live
	fault func(*live)
}

func (f faulty) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	if _, ok := msg.(tea.KeyMsg); ok {
		f.fault(f.live)
	}
	_, cmd := f.live.Update(msg)
	return f, cmd
}

func TestAPanicRestoresTheTerminalAndCanBeRead(t *testing.T) {
	for name := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			term := startProgram(t, name)
			term.Press("!")
			code := term.Wait()
			_, afterRestoring, _ := strings.Cut(term.Output(), "\x1b[?1049l")
			if code != 2 || !term.Restored() || !strings.Contains(afterRestoring, "panic: on purpose") {
				t.Errorf("exit %d, restored %v, and then it printed %q", code, term.Restored(), afterRestoring)
			}
		})
	}
}
