package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

var importer = pgstat.Client{Role: "usr1c", Address: "10.0.0.7"}

// looked is a look of one second for each mark: c creates and drops 400 relations, k creates and keeps them, and . is calm.
// The importer takes half of the server's time: a fifth of that in the file system, and a fifth in the catalog.
func looked(seconds string) pgstat.Snapshot {
	d := pgstat.Database{Name: "erp", TempFiles: read(pgstat.Split{OnDisk: 4}), Churn: read(pgstat.Churn{})}
	d.ChurnStatements = read(slices.Repeat([]pgstat.ChurnStatement{{Client: importer, Statement: "CREATE TEMP", Weight: 1}}, 3))
	var log pgstat.ChurnLog
	for i, mark := range seconds {
		churn := map[rune]pgstat.Churn{'c': {Created: 400, Dropped: 400}, 'k': {Created: 400}}[mark]
		from := noon.Add(time.Duration(i-len(seconds)) * time.Second)
		log = log.With(pgstat.ChurnSpan{From: from, To: from.Add(time.Second), Churn: churn})
		if i >= len(seconds)-5 {
			d.Churn.Value = d.Churn.Value.Plus(churn.Times(1 / float64(min(5, len(seconds)))))
		}
	}
	d.ChurnLog = read(log)
	s := withDatabase(d)
	s.TakenAt, s.WatchedFor = noon, time.Duration(len(seconds))*time.Second
	half := pgstat.Wait{Type: pgstat.OnCPU, Sessions: 0.5}
	s.ServerTime = read(pgstat.ServerTime{
		{Database: "erp", Client: importer, Wait: half, Causes: cpuprofile.Shares{cpuprofile.FileSystem: 0.2, cpuprofile.Catalog: 0.2}},
		{Database: "crm", Client: pgstat.Client{Role: "web"}, Wait: half},
	})
	return s
}

func warns(findings []Finding) bool { return len(findings) > 0 && Worst(findings).Severity > Info }

func TestOnlyAStormThatLastsIsAWarning(t *testing.T) {
	calm := func(seconds int) string { return strings.Repeat(".", seconds) }
	often := pgstat.PastChurn{Relations: 100_000, Over: 30 * time.Minute, FilesChanged: noon.Add(-10 * time.Second)}
	longAgo, seldom := often, often
	longAgo.FilesChanged, seldom.Over = noon.Add(-time.Hour), 100*time.Hour
	for name, c := range map[string]struct {
		seconds        string
		past           pgstat.PastChurn
		warns, inDoubt bool
	}{
		"calm":                             {seconds: "...."},
		"just begun":                       {seconds: "cccc", inDoubt: true},
		"for all of check's look":          {seconds: "cccccccc", warns: true, inDoubt: true},
		"for long":                         {seconds: "ccccccccccc", warns: true},
		"as the server remembers":          {seconds: "cccc", past: often, warns: true},
		"on a server that seldom has any":  {seconds: "cccc", past: seldom, inDoubt: true},
		"once, and it may come back":       {seconds: ".ccc" + calm(10), inDoubt: true},
		"once":                             {seconds: ".ccc" + calm(26)},
		"every 20 seconds":                 {seconds: "ccc" + calm(17) + "ccc" + calm(6), warns: true},
		"between storms":                   {seconds: "....", past: often, inDoubt: true},
		"no storm came":                    {seconds: calm(26), past: often},
		"the counters alone are no sign":   {seconds: "....", past: longAgo},
		"tables that are kept":             {seconds: "kkkkkkkkkkkk", past: often, inDoubt: true},
		"tables that pile up with no stop": {seconds: strings.Repeat("k", 31), warns: true},
	} {
		s := looked(c.seconds)
		s.Databases.Value[0].PastChurn = read(c.past)
		if findings := Findings(s); warns(findings) != c.warns || InDoubt(&s) != c.inDoubt {
			t.Errorf("%s: in doubt is %t, with %q", name, InDoubt(&s), headline(findings))
		}
	}
}

func TestAPoolThatRestartsIsNoHabit(t *testing.T) {
	s := looked("cccccccccccc")
	for i := range 12 {
		started := noon.Add(-time.Duration(i) * time.Second)
		s.Sessions = read(append(s.Sessions.Value, pgstat.Session{Database: "erp", Started: started, TempFiles: pgstat.Split{OnDisk: 400}}))
	}
	if findings := Findings(s); len(findings) > 0 {
		t.Error(headline(findings))
	}
}

func TestASlowStormCountsIfItIsCostly(t *testing.T) {
	for sessions, want := range map[float64]bool{0.05: false, 2: true} {
		s := looked(strings.Repeat("c", 31))
		d := &s.Databases.Value[0]
		d.Churn.Value, s.ServerTime.Value[0].Sessions = d.Churn.Value.Times(0.1), sessions
		for i := range d.ChurnLog.Value {
			d.ChurnLog.Value[i].Churn = d.Churn.Value
		}
		if findings := Findings(s); warns(findings) != want {
			t.Errorf("with %v sessions: %q", sessions, headline(findings))
		}
	}
}

func TestASmallCostIsNoWarning(t *testing.T) {
	s := looked("cccccccccccc")
	s.ServerTime.Value[1].Sessions = 30
	if findings := Findings(s); len(findings) != 2 || warns(findings) {
		t.Errorf("got %+v", findings)
	}
}

func TestNearRisksComeFirstAndThenCostsWithTheirSymptoms(t *testing.T) {
	s := looked("cccccccccccc")
	lead, _ := LeadOf(Findings(s))
	const want = "[{Database erp false} {Who role usr1c at 10.0.0.7 false} {Impact 20% of server time, for churn-pattern false} " +
		"{Do first Move the temp tables to a RAM disk with pgtempest setup -d erp. true} {Gain "
	if got := fmt.Sprint(lead.Rows(advice.Remedy.String)); !strings.HasPrefix(got, want) {
		t.Errorf("it opens with %s", got)
	}
	queue := pgstat.Wait{Type: "LWLock", Event: "LockManager", Sessions: 3}
	s.ServerTime.Value = append(s.ServerTime.Value, pgstat.Work{Database: "crm", Wait: queue})
	s.Locks = read(pgstat.Locks{Used: 60, Capacity: 100})
	s.Databases.Value[0].Ownership = read(pgstat.Ownership{Leftover: pgstat.Usage{Files: 1}})
	var got []string
	for _, f := range Findings(s) {
		got = append(got, f.ID+f.CauseText())
	}
	order := []string{LockTableFilling, LockManagerWaits, ChurnPattern, "temp-on-disk, a symptom of churn-pattern", OrphanedTempTables}
	if !slices.Equal(got, order) {
		t.Errorf("got %q", got)
	}
}

func TestHistoryAddsWhatKeepsComingBack(t *testing.T) {
	storm := Findings(looked("cccccccccccc"))
	for name, c := range map[string]struct {
		minutesAgo []int
		warns      bool
	}{"now": {[]int{0}, true}, "every three minutes": {[]int{8, 5, 2}, true}, "once": {[]int{2}, false}, "no longer": {[]int{9, 8}, false}} {
		var memory Memory
		for _, ago := range c.minutesAgo {
			memory.Add(noon.Add(-time.Duration(ago)*time.Minute), storm)
		}
		if findings := memory.Findings(looked("....")); warns(findings) != c.warns {
			t.Errorf("%s: %q", name, headline(findings))
		}
	}
}

func TestAPoolOutweighsOneLargerSession(t *testing.T) {
	var s pgstat.Snapshot
	var costs pgstat.SessionCosts
	for pid := int32(1); pid <= 21; pid++ {
		session, kept := pgstat.Session{PID: pid, User: "usr1c", Client: "10.0.0.7"}, 20*units.MiB
		if pid == 1 {
			session.User, kept = "report", 40*units.MiB
		}
		s.Sessions, costs.Kept = read(append(s.Sessions.Value, session)), append(costs.Kept, pgstat.KeptMemory{PID: pid, Bytes: kept})
	}
	s.SessionCosts = read(costs)
	const want = "role usr1c at 10.0.0.7: 91% (400 MiB), in 20 sessions: pid 2, 3, 4, 5, 6 and 15 more"
	if findings := Findings(s); len(findings) != 1 || findings[0].WhoLines()[0] != want {
		t.Errorf("got %+v", findings)
	}
}

func TestBloatIsAWarningIfItIsHugeOrGetsWorse(t *testing.T) {
	for name, c := range map[string]struct {
		mib, dead int64
		growth    float64
		vacuumed  time.Duration
		want      Severity
	}{
		"vacuumed":          {27, 0, 0, time.Hour, Info},
		"soon vacuumed":     {27, 50_000, 0, time.Minute, Info},
		"never vacuumed":    {27, 50_000, 0, time.Hour, Warning},
		"growing":           {27, 50_000, 1e5, time.Minute, Warning},
		"huge":              {2000, 0, 0, time.Hour, Warning},
		"huge, and growing": {2000, 0, 1e5, time.Hour, Critical},
	} {
		size := c.mib * units.MiB
		class := pgstat.Catalog{Name: "pg_class", HeapBytes: size, Bytes: size, DeadRows: c.dead, Vacuumed: noon.Add(-c.vacuumed)}
		class.Growth = pgstat.Rate{PerSecond: c.growth, Known: true}
		s := withDatabase(pgstat.Database{
			Catalogs: read([]pgstat.Catalog{class}), Bloat: read([]pgstat.Bloat{{Catalog: "pg_class", Name: "pg_class", Bytes: size}}),
		})
		s.TakenAt = noon
		if got := Findings(s)[0].Severity; got != c.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestTheAdviceFitsTheSlot(t *testing.T) {
	for want, slot := range map[string]bloat.Holder{
		"End the long transaction on standby s2 (role rep at 10.0.0.2)": {Active: true},
		"catch up: it is 1 GiB behind":                                  {Active: true, LagBytes: units.GiB},
		"confirm what it has read":                                      {Active: true, Database: "erp"},
		"pg_drop_replication_slot":                                      {},
	} {
		var f Finding
		slot.Role, slot.Application, slot.Address = "rep", "s2", "10.0.0.2"
		if adviseOnSlot(&f, slot); !strings.Contains(f.Remedy.String(), want) {
			t.Errorf("%q is missing from %q", want, f.Remedy)
		}
	}
}
