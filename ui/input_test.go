package ui

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/text/tty"
)

func TestAPasteEndsOnlyOnItsMarkOrOnAKey(t *testing.T) {
	for parts, want := range map[string]string{ // a pause comes between two parts
		"<ab|cd>q": "<abcd>q", "<ab|q": "<ab>q", "<ab|\x1b": "<ab>\x1b", "<ab|xx\x03": "<ab>\x03", "<ab\x1b[20|1~|q": "<ab>q", "q|q": "qq",
		"<a>|q": "<a>q",
	} {
		marks, now := strings.NewReplacer("<", pasteStart, ">", pasteEnd), time.Now()
		var g pasteGuard
		var got []byte
		for part := range strings.SplitSeq(marks.Replace(parts), "|") {
			now = now.Add(time.Second)
			got = append(got, g.filter([]byte(part), now)...)
		}
		if string(got) != marks.Replace(want) {
			t.Errorf("%q gives %q", parts, got)
		}
	}
}

func TestTheConsoleQuitsAfterAPasteThatWasCutShort(t *testing.T) {
	t.Parallel()
	term := startProgram(t, "Replay")
	term.Press(pasteStart + "half of it")
	pgtest.Until(t, "it quits", func() bool {
		term.Press("q")
		return term.Restored()
	})
}

func TestTheConsoleEndsOnASignalWhileTheTerminalDoesNotRead(t *testing.T) {
	t.Parallel()
	term := startProgram(t, "Replay")
	line, err := unix.Open(fmt.Sprintf("/proc/%d/fd/1", term.Cmd.Process.Pid), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	pgtest.Must(t, err)
	defer unix.Close(line)
	pgtest.Must(t, unix.IoctlSetInt(line, unix.TCXONC, unix.TCOOFF))
	term.Press("2345") // each has a frame to paint
	pgtest.Until(t, "it has read the keys", func() bool {
		unread, err := unix.IoctlGetInt(line, unix.TIOCINQ)
		return err == nil && unread == 0
	})
	pgtest.Must(t, term.Cmd.Process.Signal(syscall.SIGQUIT))
	pgtest.Until(t, "it gives the terminal back", func() bool {
		modes, err := unix.IoctlGetTermios(line, unix.TCGETS)
		return err == nil && modes.Lflag&unix.ECHO != 0
	})
}

func TestTheMouseChangesTabsAndCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	term := startProgram(t, "Replay")
	term.Press("\x1b[<0;30;2M\x1b[<0;30;2m")
	term.Await("3 Catalog", "DEAD ROWS")
	term.Press("m")
	pgtest.Until(t, "the mouse is off", func() bool {
		return strings.LastIndex(term.Output(), tty.MouseOff) > strings.LastIndex(term.Output(), tty.MouseOn) &&
			strings.Contains(term.Output(), tty.MouseOn)
	})
}
