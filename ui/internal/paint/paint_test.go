package paint

import (
	"os"
	"strings"
	"testing"

	"github.com/charmbracelet/x/vt"
	"pgregory.net/rapid"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestMain(m *testing.M) {
	pgtest.SeedProperties()
	os.Exit(m.Run())
}

func TestChangesLeaveWhatAWholeFrameWould(t *testing.T) {
	const pairs, rows = 5, 3
	texts := rapid.SampledFrom([]string{"  ", "a ", " b", "ab", "表", "█▁", "…▸"})
	styles := rapid.SampledFrom([]string{"", "1", "31", "38;5;35", "1;38;5;172", "7;36", "1;7;31"})
	rapid.Check(t, func(t *rapid.T) {
		var painter Painter
		painted := vt.NewEmulator(2*pairs+2, rows)
		for range 4 {
			lines := make([]string, rows)
			for row := range lines {
				shift := rapid.IntRange(0, 1).Draw(t, "shift") // so that wide characters overlap
				lines[row] = strings.Repeat("x", shift)
				for range pairs {
					lines[row] += "\x1b[" + styles.Draw(t, "style") + "m" + texts.Draw(t, "text") + "\x1b[0m"
				}
				lines[row] += strings.Repeat("x", 1-shift)
			}
			whole := vt.NewEmulator(2*pairs+2, rows)
			_, _ = whole.WriteString(strings.Join(lines, "\r\n"))
			_, _ = painted.Write(painter.Paint(strings.Join(lines, "\n")))
			for at := range rows * 2 * pairs {
				x, y := at%(2*pairs), at/(2*pairs)
				got, want := painted.CellAt(x, y), whole.CellAt(x, y)
				unseen := want.Content == " " && got.Content == " " && !strings.Contains(want.Style.String()+got.Style.String(), "7m") &&
					!strings.Contains(want.Style.String()+got.Style.String(), "7;")
				if !got.Equal(want) && !unseen {
					t.Fatalf("at %d,%d: %+v, want %+v", x, y, got, want)
				}
			}
		}
	})
}

func TestOnlyWhatChangedIsSent(t *testing.T) {
	var painter Painter
	painter.Paint("files 1,204  \nsize  22 MiB ")
	if got := string(painter.Paint("files 1,207  \nsize  22 MiB ")); got != "\x1b[1;11H7" {
		t.Errorf("sent %q", got)
	}
	if got := painter.Paint("files 1,207  \nsize  22 MiB "); len(got) != 0 {
		t.Errorf("sent %q for no change", got)
	}
}

func TestASkippedCellIsNotPaintedOver(t *testing.T) {
	var painter Painter
	painter.Paint("zXab ")
	if got := string(painter.Paint("zYab\u0301 ")); got != "\x1b[1;2HY\x1b[1Cb\u0301" {
		t.Errorf("sent %q", got)
	}
}
