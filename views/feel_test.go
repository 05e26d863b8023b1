package views

import (
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// clickOn clicks the first place where the screen has a text.
func clickOn(t *testing.T, c *Console, text string) string {
	t.Helper()
	for y, line := range strings.Split(press(c), "\n") {
		if before, _, found := strings.Cut(line, text); found {
			c.Click(ansi.StringWidth(before), y)
			return press(c)
		}
	}
	t.Fatalf("no %q in\n%s", text, press(c))
	return ""
}

func TestTheMouseChoosesOpensAndScrolls(t *testing.T) {
	ui := &fakeUI{text: "erp"}
	c := open(ui)
	expect(t, clickOn(t, c, "Sessions"), "▸2 Sessions", "▸ 4121")
	expect(t, clickOn(t, c, "3702"), "▸ 3702")
	c.Scroll(10, 6, -1)
	expect(t, press(c), "▸ 977")
	expect(t, clickOn(t, c, "977"), "Session 977")
	press(c, "K", "y")
	for y := 2; y < 24; y++ {
		c.Click(10, y)
	}
	if ui.applied > 0 {
		t.Error("a click has confirmed a change")
	}
}

func TestARemedyNamesKeys(t *testing.T) {
	s := open(&fakeUI{text: "erp"}).scene
	const id = diagnose.CatalogBloat
	for want, command := range map[string]advice.Command{
		"Press f to vacuum.": advice.Command{Job: advice.Fix, Finding: id, Database: "my erp"}.Run("", " to vacuum."),
		"Or press R.":        advice.Command{Job: advice.Rewrite, Finding: id}.Run("Or ", "."),
		"End it with the K key on pid 7 in pane 2.": advice.Command{Job: advice.EndSession, PID: 7}.Within("End it with ", "."),
		"Press c on role-on-disk in pane 5.":        advice.Command{Job: advice.Recycle, Finding: diagnose.RoleOnDisk}.Run("", "."),
		"To keep them small, press w.":              advice.Command{Job: advice.KeepCatalogsSmall}.Run("To keep them small, ", "."),
		"Run pgtempest doctor there.":               advice.Command{Job: advice.Doctor}.Run("", " there."),
	} {
		if got := s.WithKeys(advice.Remedy{command}, id); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestHelpHasOnlyKeysThatWork(t *testing.T) {
	c := NewConsole(Options{Actions: Actions{Replay: &Replay{}}})
	c.Show(stormy(noon, "erp"))
	expect(t, press(c, "2", "?"), "sort", "no:terminate", "no:cancel")
	expect(t, press(open(&fakeUI{text: "erp"}), "2", "enter", "?"), "read again", "terminate", "no:sort")
}

func TestALongHeadlineKeepsItsEnd(t *testing.T) {
	c, frame := open(&fakeUI{text: "erp"}), stormy(noon, "erp")
	frame.Findings[0].Summary = strings.Repeat("倉庫 ", 20) + "is the point"
	c.Show(frame)
	expect(t, press(c), "is the point", "on disk 3,120", "78%", "pg_class", "LockManager")
}

func TestAShortStormShowsInADay(t *testing.T) {
	storm := noon.Add(-9 * time.Hour)
	actions := Actions{ReadPast: func(from, to time.Time, each func(pgstat.Snapshot), done func()) {
		for when := noon.Add(-units.Day); !when.After(to); when = when.Add(10 * time.Second) {
			churn := pgstat.Churn{Created: 10}
			since := when.Sub(storm)
			if since >= 0 && since < 30*time.Second {
				churn.Created = 20_000
			}
			if !when.Before(from) {
				each(pgstat.Snapshot{TakenAt: when, Focus: "erp", Databases: at(when, []pgstat.Database{{Name: "erp", Churn: at(when, churn)}})})
			}
		}
		done()
	}}
	c := NewConsole(Options{Actions: actions})
	c.Show(stormy(noon, "erp"))
	expect(t, press(c, "3", "z", "z", "z"), "the last 8h", "╰06:00", "no:20,000│")
	expect(t, press(c, "z", "z"), "the whole recording", "20,000│", "╰18:00", "╰Mar 2")
	expect(t, press(c, "Z", "Z", "Z", "Z", "Z"), "the last minutes", "╰12:05:00", "no:20,000│")
}

func TestMigrationCountsOnlyTheDatabasesThatWereMoved(t *testing.T) {
	c, frame := open(&fakeUI{text: "erp"}), stormy(noon, "erp")
	frame.Snapshot.Sessions.Value[1].Database = "hr"
	frame.Snapshot.Databases = at(noon, []pgstat.Database{{Name: "erp"}, {Name: "hr", TempFiles: at(noon, pgstat.Split{OnDisk: 1e6})}})
	c.Show(frame)
	expect(t, press(c, "6"), "100% in RAM", "no temp table of a moved database is on disk", "have 1 session")
}
