package views

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// cluster is stormy for all databases: the worst has the given name, crm is bloated, and nothing is known of Склад.
func cluster(now time.Time, text string) Frame {
	frame := stormy(now, text)
	s := &frame.Snapshot
	s.Only = ""
	s.LockWaits = at(now, []pgstat.LockWait{{PID: 3702, Since: now, Catalog: text, Blockers: []int32{4121}}})
	s.Databases = at(now, []pgstat.Database{
		{
			Name: text, TempFiles: at(now, pgstat.Split{InRAM: 212408}), TempBytes: at(now, pgstat.Split{InRAM: 798 * units.MiB}),
			Churn: s.Focused().Churn, Catalogs: s.Focused().Catalogs, CatalogBytes: at(now, 900*units.MiB),
			Busy: at(now, 11.4), CPU: at(now, 3.2),
		},
		{
			Name: "crm", TempFiles: at(now, pgstat.Split{OnDisk: 3120}), TempBytes: at(now, pgstat.Split{OnDisk: 41 * units.MiB}),
			Churn: at(now, pgstat.Churn{Created: 7}), CatalogBytes: at(now, 2*units.GiB),
			Catalogs: at(now, []pgstat.Catalog{{Name: "pg_class", Bytes: 211 * units.MiB}}),
		},
		{Name: "Склад", Churn: pgstat.Reading[pgstat.Churn]{Missing: &pgstat.Reason{Text: text}}},
	})
	s.Sessions.Value[0].Database, s.Sessions.Value[2].Database = text, "crm"
	frame.Findings[0].Database, frame.Findings[1].Database = text, text
	frame.Findings = append(frame.Findings,
		diagnose.Finding{ID: "catalog-bloat", Database: "crm", Severity: diagnose.Warning, Summary: "pg_class is mostly waste", Fixable: true})
	return frame
}

func openCluster(actions Actions) *Console {
	c := NewConsole(Options{Actions: actions})
	c.Show(cluster(noon, "erp"))
	return c
}

func TestTheFirstScreenSaysWhoseEachFigureIs(t *testing.T) {
	expect(t, press(openCluster(Actions{})), "cluster db1:5432", "read-only", "7 Databases",
		"Temp files, cluster", "in RAM 212,408 798 MiB", "in erp 212,408 798 MiB", "RAM disk of erp", "78%",
		"Catalog of erp", "310 new 1,530 trunc", "pg_class 583 MiB", "Waits, cluster",
		"LWLock LockManager", "Who holds the space, cluster", "3702 crm")
	expect(t, press(open(&fakeUI{text: "erp"}), "7"), "▸1 Overview", "no:7 Databases", "Temp files, cluster", "Catalog of erp")
}

func TestDatabasesAreRankedAndUnknownIsNotZero(t *testing.T) {
	c := openCluster(Actions{})
	expect(t, press(c, "d"), "▸erp 11 3.2 798 MiB 100% 1,840 900 MiB ▲ 2", "crm … … 41 MiB 0% 7 2 GiB ▲ 1", "Склад … … … … ? … unchecked",
		"of server time, 100% of that from erp")
	expect(t, press(c, "s", "s", "s", "s"), "by catalog", "▸crm", "pg_class is mostly waste")
	expect(t, press(c, "/", "с", "к", "enter"), "▸Склад", "no:crm", "Not checked")

	frame := cluster(noon, "erp")
	frame.Findings = []diagnose.Finding{{ID: "permanent-in-ram", Database: "Склад", Severity: diagnose.Critical, Summary: "a table is in RAM"}}
	c.Show(frame)
	expect(t, press(c, "esc", "s", "s", "s"), "the worst first", "▸erp", "! Склад: a table is in RAM")
}

func TestADatabaseOpensAndEscGoesBackToAll(t *testing.T) {
	var opened []string
	actions := (&fakeUI{text: "erp"}).actions()
	actions.Open = func(database string) { opened = append(opened, database) }
	c := openCluster(actions)
	expect(t, press(c, "7", "down", "enter"), "crm@db1", "▸1 Overview", "Catalog of crm", "7 new", "pg_class 211 MiB", "in crm 3,120",
		"none for crm",
		"Who holds the space in crm", "3702", "no:4121", "no:held back", "esc all databases")
	expect(t, press(c, "5"), "catalog-bloat, warning, database crm", "no:erp", "esc all databases")
	expect(t, press(c, "7"), "900 MiB ▲ 2")
	expect(t, press(c, "2", "enter", "esc"), "crm@db1", "Sessions in crm")
	expect(t, press(c, "esc"), "cluster db1", "▸7 Databases", "▸crm")
	if !slices.Equal(opened, []string{"crm", ""}) {
		t.Errorf("it opened %q", opened)
	}
	expect(t, press(c, "1", "K", "y", "enter", "7", "enter"), "A change is under way", "cluster db1")
}

func TestALockInAnyDatabaseIsInTheBanner(t *testing.T) {
	c, frame := NewConsole(Options{}), cluster(noon, "erp")
	frame.Snapshot.Databases.Value[1].CatalogLock = &connect.CatalogLockError{PID: 5, Catalog: "pg_class", Database: "crm", Granted: true}
	c.Show(frame)
	expect(t, press(c, "7"), "! crm: pid 5 holds", "2 GiB ! locked")
}

func TestLongNamesKeepTheirEnds(t *testing.T) {
	c := NewConsole(Options{})
	c.Show(cluster(noon, "Бухгалтерия_предприятия_филиал_Север"))
	expect(t, press(c), "Catalog of Бухгалтерия_…филиал_Север ╮", "RAM disk of Бухгалтерия_…илиал_Север ╮", "▲ Бухгалтер…ал_Север: ",
		"4121 Бухг…евер")
}

func TestAnIDStandsOnceForEachDatabase(t *testing.T) {
	c := openCluster(Actions{})
	expect(t, press(c, "5"), "catalog-bloat, warning, database erp", "crm: pg_class is mostly waste")
	expect(t, press(c, "end"), "catalog-bloat, warning, database crm")
	c.Show(cluster(noon.Add(time.Second), "erp"))
	expect(t, press(c), "catalog-bloat, warning, database crm")
}

func TestWhatWasNotCheckedIsSaid(t *testing.T) {
	c, frame := NewConsole(Options{}), stormy(noon, "erp")
	frame.Findings, frame.Snapshot.RAMDisks = nil, pgstat.Reading[[]pgstat.RAMDisk]{Missing: &pgstat.Reason{Text: "run it on the host"}}
	c.Show(frame)
	expect(t, press(c), "not everything was checked", "no:✓")
	expect(t, press(c, "5"), "Not checked:", "ram-disk-filling", "Run it on the host")
}

func TestAChartNeverJoinsTwoDatabases(t *testing.T) {
	c := NewConsole(Options{})
	for second := range 6 {
		frame := cluster(noon.Add(time.Duration(second)*time.Second), "erp")
		if second >= 3 {
			frame.Snapshot.Focus = "crm"
		}
		c.Show(frame)
	}
	line := c.scene.Timeline(10)
	got := fmt.Sprint(line.Layers(created.As("", 0))[0].Values, line.Layers(allCreated.As("", 0))[0].Values)
	if got != "[NaN NaN NaN 7 7 7] [317 317 317 317 317 317]" {
		t.Errorf("the charts are %s", got)
	}
}

// BenchmarkASecond is the console's work for one snapshot of 200 databases and 1,000 sessions.
func BenchmarkASecond(b *testing.B) {
	frame := cluster(noon, "erp")
	databases, sessions := &frame.Snapshot.Databases.Value, &frame.Snapshot.Sessions.Value
	for i := len(*databases); i < 200; i++ {
		*databases = append(*databases, (*databases)[1])
		(*databases)[i].Name = fmt.Sprint("Бухгалтерия_", i)
	}
	for i := len(*sessions); i < 1000; i++ {
		*sessions = append(*sessions, pgstat.Session{PID: int32(i), Database: (*databases)[i%200].Name, TempKnown: true})
	}
	for _, tab := range []string{"1", "2", "5", "7"} {
		b.Run("pane "+tab, func(b *testing.B) {
			c := NewConsole(Options{Colors: 256})
			c.Show(frame)
			c.Press(tab)
			b.ReportAllocs()
			for b.Loop() {
				frame.Snapshot.TakenAt = frame.Snapshot.TakenAt.Add(time.Second)
				c.Show(frame)
				c.Render(160, 48)
			}
		})
	}
}

func TestAFixIsForTheDatabaseOfTheChosenFinding(t *testing.T) {
	actions := (&fakeUI{}).actions()
	actions.Plan = func(plan scene.Planner, done func(*provision.Plan, error)) {
		done(plan(t.Context(), provision.Target{}))
	}
	c, frame := NewConsole(Options{Actions: actions}), cluster(noon, "erp")
	frame.Findings[2].ID = "role-on-disk" // which the snapshot does not show, so that the plan needs no server
	frame.Snapshot.Routes.Value, frame.Snapshot.Sessions.Value = nil, nil
	c.Show(frame)
	expect(t, press(c, "5", "end", "f"), "Database crm shows no role-on-disk")
}
