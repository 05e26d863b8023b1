package views

import (
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
	"pgregory.net/rapid"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func open(fake *fakeUI) *Console {
	c := NewConsole(Options{Actions: fake.actions()})
	c.Show(stormy(noon, fake.text))
	return c
}

func TestTheFirstScreenHasEveryFigureAt80x24(t *testing.T) {
	expect(t, press(open(&fakeUI{text: "erp"})),
		"erp@db1:5432 PostgreSQL 17.10 primary 12:04:31 every 1s", "in RAM 212,408 798 MiB", "on disk 3,120 41 MiB", "spills 2 1.2 GiB",
		"310 new", "1,530 trunc", "78%", "798 MiB of 1 GiB +1M/s", "41%", "full in about 4m", "pg_class 583 MiB +6M/min",
		"Vacuum of the catalogs is held back", "by pid 977 (erp), for 42m", "LWLock LockManager", "11.4", "on CPU", "<0.1", "CPU 62%",
		"I/O wait 4%", "writes 5 MiB/s",
		"31 GiB free of 512 GiB", "swap none", "4121 erp idle 96 487 MiB", "3702 mystery ? ? ?", "left by ended sessions", "? help q quit")
}

func TestUnknownIsNeverZero(t *testing.T) {
	c := NewConsole(Options{})
	c.Show(Frame{Snapshot: pgstat.Snapshot{TakenAt: noon, Cluster: pgstat.Cluster{
		Waits: pgstat.Reading[pgstat.Waits]{Missing: &pgstat.Reason{Text: "needs GRANT"}},
	}}})
	for _, tab := range []string{"1", "2", "3", "4", "5", "6"} {
		expect(t, press(c, tab), "no: 0 ", "no: 0%", "no:None")
	}
	expect(t, press(c, "1"), "unknown: needs GRANT", "reading…")
}

func TestOldFiguresShowTheirAge(t *testing.T) {
	c, frame := NewConsole(Options{}), stormy(noon, "erp")
	frame.Snapshot.TempBytes.At = noon.Add(-5 * time.Minute)
	catalogs := &frame.Snapshot.Focused().Catalogs
	catalogs.At, catalogs.Missing = noon.Add(-12*time.Second), &pgstat.Reason{Text: "pid 5 holds a lock"}
	c.Show(frame)
	expect(t, press(c), "sizes 5m ago", "stale 12s", "583 MiB", "pid 5 holds a lock")
}

func TestSessionsSortFilterAndKeepTheirChoice(t *testing.T) {
	fake := &fakeUI{text: "erp"}
	c := open(fake)
	expect(t, press(c, "2"), "▸ 4121")
	expect(t, press(c, "s"), "by files", "▸ 977")
	expect(t, press(c, "/", "a", "n", "a", "l", "enter"), "977 report", "no:4121")
	expect(t, press(c, "esc", "s", "s", "down"), "▸ 977")

	// The order changes between choosing and pressing; the choice must not.
	frame := stormy(noon.Add(time.Second), "erp")
	frame.Snapshot.Sessions.Value[1].TempBytes.OnDisk = 1 << 40
	c.Show(frame)
	expect(t, press(c, "enter"), "Session 977", "ANALYZE t_3", "its role has no grant")
	press(c, "y")
	if fake.copied != "ANALYZE t_3" {
		t.Errorf("copied %q", fake.copied)
	}
}

func TestSessionsShowTheirChurn(t *testing.T) {
	c, frame := NewConsole(Options{}), stormy(noon, "erp")
	frame.Snapshot.Sessions.Value[1].Churn, frame.Snapshot.Sessions.Value[1].ChurnKnown = pgstat.Churn{Created: 40, Truncated: 2}, true
	c.Show(frame)
	expect(t, press(c, "2"), "CHURN/S", "487 MiB ?", "1 MiB 42")
	expect(t, press(c, "1", "s", "s", "s"), "by churn", "▸ 977 report in tx 1 MiB 42")
	expect(t, press(c, "enter"), "40 created, 2 truncated")
}

func TestAHiddenLargestHolderIsNotListedLast(t *testing.T) {
	c, frame := NewConsole(Options{}), stormy(noon, "erp")
	frame.Snapshot.Ownership.Value.Unknown = pgstat.Usage{Files: 3, Bytes: 1 << 30}
	c.Show(frame)
	expect(t, press(c, "2"), "▸ 3702", "1 GiB of unknown owner")
}

func TestOtherPanesCanBeReadWhileAChangeWaits(t *testing.T) {
	c := open(&fakeUI{text: "erp"})
	expect(t, press(c, "K", "y", "enter"), "waiting for erp")
	expect(t, press(c, "2", "K"), "LAST STATEMENT", "Another change is under way")
	expect(t, press(c, "x"), "waiting for erp")
}

func TestPauseHoldsTheScreen(t *testing.T) {
	c := open(&fakeUI{text: "erp"})
	before := press(c, " ")
	c.Show(stormy(noon.Add(9*time.Second), "erp"))
	if after := press(c); after != before {
		t.Errorf("it changed to\n%s", after)
	}
	expect(t, press(c, " "), "12:04:40")

	press(c, " ")
	c.Reset() // a switch to another database ends the pause
	c.Show(stormy(noon.Add(10*time.Second), "crm"))
	expect(t, press(c), "crm@db1", "no:paused")
}

func TestOnlyTheFindingSaysWhoHoldsVacuumBack(t *testing.T) {
	c, frame := open(&fakeUI{text: "erp"}), stormy(noon, "erp")
	expect(t, press(c, "3"), "Vacuum of the catalogs is held back by pid 977 (erp), for 42m")
	frame.Findings = nil // pid 977 is still in its transaction
	c.Show(frame)
	expect(t, press(c), "no:977", "no:back")
	expect(t, press(c, "1"), "no:pid 977", "no:back")
}

func TestTheCatalogPaneHasOnlyItsOwnVacuumEvents(t *testing.T) {
	c, frame := NewConsole(Options{}), stormy(noon, "erp")
	frame.Findings = nil
	frame.Events = []state.Event{
		{Step: "vacuum", Database: "erp", Title: "Vacuumed database erp once"},
		{Step: "vacuum", Database: "erp2", Title: "Vacuumed database erp2 twice"},
		{Step: "vacuum", Database: "erp 2", Title: "Vacuumed database erp 2 twice"},
		{Step: "grow", Database: "erp", Title: "Grew the RAM disk of database erp, with no vacuum"},
	}
	c.Show(frame)
	expect(t, press(c, "3"), "database erp once", "no:twice", "no:Grew")
}

func TestAGaugeChangesColourWhereTheFindingDoes(t *testing.T) {
	for percent, want := range map[int64]draw.Ink{79: draw.Green, 80: draw.Amber, 94: draw.Amber, 95: draw.Red} {
		if got := fillGauge("space", percent, 100, 40)[1].Ink(); got != want {
			t.Errorf("at %d%% the ink is %d, want %d", percent, got, want)
		}
	}
}

func TestSetupDriftIsHiddenOnlyWhileAChangeRuns(t *testing.T) {
	actions, frame := (&fakeUI{text: "erp"}).actions(), stormy(noon, "erp")
	frame.Findings = []diagnose.Finding{{ID: "setup-drift", Summary: "setup has not finished"}}
	var finish func(error)
	actions.Apply = func(_ *provision.Plan, _ func(provision.Progress), done func(error)) func() {
		finish = done
		return func() {}
	}
	c := NewConsole(Options{Actions: actions})
	c.Show(frame)
	press(c, "K", "y", "enter")
	c.Show(frame)
	expect(t, press(c), "no:setup has not finished")
	finish(nil)
	c.Show(frame)
	expect(t, press(c), "setup has not finished")
}

func TestNothingChangesWithoutAYes(t *testing.T) {
	fake := &fakeUI{text: "erp"}
	c := open(fake)
	press(c, "K", "enter", "K", "enter", "n", "enter", "C", "esc")
	c.Paste("Kyes\n")
	press(c, "enter", "esc")
	if fake.applied != 0 {
		t.Fatal("a change was applied")
	}
	press(c, "K", "y", "e", "s", "enter")
	if fake.applied != 1 {
		t.Fatal("the change was not applied")
	}

	readOnly := fake.actions()
	readOnly.Plan, readOnly.Apply = nil, nil
	c = NewConsole(Options{Actions: readOnly})
	c.Show(stormy(noon, "erp"))
	for _, keys := range [][]string{{"K"}, {"C"}, {"5", "f"}, {"w"}, {"6", "u"}, {"e", "enter"}} {
		expect(t, press(c, keys...), "The console is read-only")
	}
}

func TestTheWizardGoesBackAndKeepsWhatWasTyped(t *testing.T) {
	fake := &fakeUI{text: "erp"}
	c := open(fake)
	expect(t, press(c, "6", "e", "up", "up", "up", "ctrl+u", "5", "1", "2", "enter"), "● Choose", "write 512M or 512G")
	expect(t, press(c, "m", "enter"), "● Review", "Type yes")
	expect(t, press(c, "esc"), "● Choose", "512m")

	fake.refusal = &provision.RefusalError{Cause: "standby s1 replays this", Commands: []string{"mkdir it"}, Standbys: true}
	expect(t, press(c, "enter"), "Prepare the standbys", "standby s1", "mkdir it", "no:Type yes")
	fake.refusal = nil
	expect(t, press(c, "S"), "Type yes")
	expect(t, press(c, "esc", "esc"), "● Check")
}

var colourCode = regexp.MustCompile("\x1b\\[[0-9;]*m")

func TestNoPaneOverflowsOrPrintsControlCharacters(t *testing.T) {
	awkward := rapid.SampledFrom([]string{
		"\x1b[2J", "\x1b]52;c;x\a", "\u202e", "\u009b", "\x00", "\xff", "\r\n", "\t", "表", "e\u0301", "❤\ufe0f", "👍🏻", " ", "word",
		strings.Repeat("long ", 400),
	})
	keys := rapid.SampledFrom(strings.Fields("1 2 3 4 5 6 7 a enter enter enter esc down up end pgdown tab " +
		"/ s K f e y x ? d w u right 表 backspace +"))
	narrow := runewidth.Condition{StrictEmojiNeutral: true}
	rapid.Check(t, func(t *rapid.T) {
		fake := &fakeUI{text: strings.Join(rapid.SliceOfN(awkward, 0, 6).Draw(t, "text"), "")}
		ascii := rapid.Bool().Draw(t, "ascii")
		c := NewConsole(Options{Actions: fake.actions(), ASCII: ascii, Colors: rapid.SampledFrom([]int{0, 16, 256}).Draw(t, "colors")})
		frame := stormy
		if rapid.Bool().Draw(t, "cluster") {
			frame = cluster
		}
		for second := range rapid.IntRange(0, 4).Draw(t, "frames") {
			c.Show(frame(noon.Add(time.Duration(second*second)*time.Second), fake.text))
		}
		for _, key := range rapid.SliceOfN(keys, 12, 25).Draw(t, "keys") {
			c.Press(key)
			width, height := rapid.IntRange(1, 200).Draw(t, "width"), rapid.IntRange(1, 60).Draw(t, "height")
			lines := strings.Split(colourCode.ReplaceAllString(c.Render(width, height), ""), "\n")
			for _, line := range lines {
				columns := 0
				for _, r := range line {
					columns += narrow.RuneWidth(r)
					if !unicode.IsGraphic(r) || ascii && r >= utf8.RuneSelf {
						t.Fatalf("%U in %q", r, line)
					}
				}
				if columns != width || len(lines) != height || !utf8.ValidString(line) {
					t.Fatalf("%d lines of %d columns: %q", len(lines), columns, line)
				}
			}
		}
	})
}

func TestEveryPaneAtEverySmallSize(t *testing.T) {
	for _, keys := range everyScreen {
		c := openCluster((&fakeUI{text: "erp"}).actions())
		press(c, keys...)
		for width := 1; width <= 16; width++ {
			for height := 1; height <= 14; height++ {
				if lines := strings.Split(c.Render(width, height), "\n"); len(lines) != height {
					t.Fatalf("%v at %dx%d has %d lines", keys, width, height, len(lines))
				}
			}
		}
	}
}

func TestWithoutColourNoneIsSentAndLayersStillDiffer(t *testing.T) {
	c := NewConsole(Options{})
	for second := range 20 {
		c.Show(stormy(noon.Add(time.Duration(second)*time.Second), "erp"))
	}
	c.Press("4")
	screen := c.Render(80, 24)
	colour := regexp.MustCompile(`\x1b\[[0-9;]*\b(3\d|9\d)[0-9;]*m`).FindString(screen)
	if colour != "" {
		t.Errorf("it sends %q", colour)
	}
	expect(t, screen, "▓ LWLock", "▓▓▓", "███")
}

func BenchmarkRender(b *testing.B) {
	c := NewConsole(Options{Colors: 256})
	for second := range 1200 {
		c.Show(stormy(noon.Add(time.Duration(second)*time.Second), "erp"))
	}
	for b.Loop() {
		c.Render(160, 48)
	}
}
