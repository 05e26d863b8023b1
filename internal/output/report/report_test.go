package report

import (
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/pgstat"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

// tenMinutes has temp tables on disk in erp and crm for the first five, and spills in zup all the time.
func tenMinutes(only string) *Period {
	p := NewPeriod(noon, noon.Add(10*time.Minute), only)
	cost := func(id, database string, impact float64, remedy advice.Action) diagnose.Finding {
		return diagnose.Finding{
			ID: id, Database: database, Severity: diagnose.Warning, Impact: &impact, Fixable: true,
			Summary: "Summary of " + id, Remedy: advice.Remedy{remedy},
		}
	}
	onDisk := func(database string, impact float64) diagnose.Finding {
		return cost(diagnose.TempOnDisk, database, impact, advice.Command{Job: advice.Setup, Database: database}.Run("", "."))
	}
	for second := range 600 {
		s := pgstat.Snapshot{TakenAt: noon.Add(time.Duration(second+1) * time.Second)}
		s.ServerTime.At, s.Spilling.At = s.TakenAt, s.TakenAt
		s.ServerTime.Value = pgstat.ServerTime{
			{Database: "erp", Wait: pgstat.Wait{Sessions: 3}, Causes: cpuprofile.Shares{cpuprofile.FileSystem: 1}},
			{Database: "zup", Wait: pgstat.Wait{Sessions: 1}, Causes: cpuprofile.Shares{cpuprofile.Spills: 1}},
		}
		s.Spilling.Value.Spillers = []pgstat.Spiller{
			{Database: "zup", Client: pgstat.Client{Role: "analyst"}, Statement: "SELECT <b> ORDER BY N", BytesPerSecond: 20 << 20},
		}
		findings := []diagnose.Finding{cost(diagnose.Spilling, "zup", 0.25, advice.Text("Raise work_mem."))}
		if second < 300 {
			findings = append(findings, onDisk("crm", 0.1), onDisk("erp", 0.6))
		}
		p.Add(&s, findings)
	}
	return p
}

func wantWords(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if n := strings.Count(strings.Join(strings.Fields(text), " "), want); n != 1 {
			t.Errorf("%q is %d times in:\n%s", want, n, text)
		}
	}
}

func TestTheFirstLinesSayWhatCostMostAndWhetherTheChangePaid(t *testing.T) {
	p, at := tenMinutes(""), noon.Add(5*time.Minute)
	p.AddChange(at, "setup", "Change by setup.")
	d := p.document(p.changes([]proof.Row{
		{Database: "hr", Change: proof.WorkMem, At: noon.Add(-time.Hour), Undone: noon.Add(-time.Minute), Verdict: proof.Worse},
		{Database: "crm", Change: proof.RAMDisk, At: at, Verdict: proof.CannotTell},
		{Database: "erp", Change: proof.RAMDisk, At: at, Verdict: proof.Gain, Ratio: 0.8, Low: 0.75, High: 0.85},
	}), nil)
	wantWords(t, d.Data.Verdict, "The largest cost was 30% of server time in database erp.", "until 12:05:00",
		"RAM disk for databases crm, erp (12:05:00)", "erp paid", "To do next in database zup: Raise work_mem.")
	wantWords(t, d.Text(), "file system 75%, spills 25%", "20 MiB/s 20 MiB/s zup role analyst: SELECT <b> ORDER BY N",
		"^ setup 12:00:00 12:10:00 Server")
	if strings.Contains(d.Text(), "pgtempest setup -d") || strings.Contains(d.HTML(), "<b>") {
		t.Errorf("it advises what was done, or a statement is not text:\n%s", d.HTML())
	}
	if rows := d.Data.Proof; len(rows) != 2 || rows[0].Ratio != nil || *rows[1].High != 0.85 || *d.Data.Findings[0].Impact != 0.3 {
		t.Errorf("the JSON is %+v", d.Data)
	}
}

func TestAChangeThatHarmedIsToBeTakenBackFirst(t *testing.T) {
	p, at := tenMinutes(""), noon.Add(5*time.Minute)
	d := p.document(p.changes([]proof.Row{
		{Database: "erp", Change: proof.RAMDisk, At: at, Verdict: proof.Gain, Ratio: 0.8, Low: 0.75, High: 0.85},
		{Database: "hr", Change: proof.WorkMem, At: at, Verdict: proof.Worse, Ratio: 1.3, Low: 1.1, High: 1.5},
	}), nil)
	wantWords(t, d.Data.Verdict, "in hr made things worse: the same work needs 30% more CPU (10% to 50%)",
		"erp paid: the same work needs 20% less CPU (15% to 25%)",
		"To do next in database hr: To take the change back, run pgtempest fix spilling -d hr --revert")
}

func TestTheTimelineHasEachChangeOnceAndEndsAWarningThatBecomesInfo(t *testing.T) {
	p, at := NewPeriod(noon, noon.Add(10*time.Minute), ""), noon.Add(4*time.Minute)
	for second := range 601 {
		s := pgstat.Snapshot{TakenAt: noon.Add(time.Duration(second) * time.Second)}
		s.ServerTime.At, s.ServerTime.Value = s.TakenAt, pgstat.ServerTime{{Wait: pgstat.Wait{Sessions: 1}}}
		f := diagnose.Finding{ID: diagnose.Spilling, Summary: "Light"}
		if s.TakenAt.Before(at) {
			f.Severity, f.Summary = diagnose.Warning, "Heavy"
		}
		p.Add(&s, []diagnose.Finding{f})
	}
	p.AddChange(at.Add(-time.Second), "setup", "Change by setup.")
	p.AddChange(at, "fix", "Change of work_mem by fix.")
	text := p.document(p.changes([]proof.Row{
		{Database: "bi", Change: proof.WorkMem, At: at},
		{Database: "erp", Change: proof.Vacuuming, At: at.Add(3 * time.Minute)},
		{Database: "crm", Change: proof.Vacuuming, At: at.Add(3 * time.Minute)},
	}), nil).Text()
	wantWords(t, text, "Warning: Heavy. That lasted for 4m.", "Info: Light. That was still so at the end, 6m later.",
		"Change of work_mem", "^ work_mem", "^ setup", "Change of vacuuming in database erp", "Change of vacuuming in database crm")
	if strings.Contains(text, "^ fix") {
		t.Errorf("the change has two marks:\n%s", text)
	}
}

func TestAdviceIsSaidOnceWithItsDatabases(t *testing.T) {
	wantWords(t, tenMinutes("").Document(Extras{}).Text(),
		"No change by pgtempest", "In databases erp, crm: Run pgtempest setup -d NAME.", "In database zup: Raise work_mem.")
}

func TestAReportOfOneDatabaseHasOnlyItsTimeAndSpills(t *testing.T) {
	text := tenMinutes("erp").Document(Extras{}).Text()
	wantWords(t, text, "was 30% of server time", "file system 100%", "In database erp: Run pgtempest setup -d erp.")
	if strings.Contains(text, "zup") || strings.Contains(text, "crm") {
		t.Errorf("it names another database:\n%s", text)
	}
}

func TestTheLargestCostNeedNotBeAWarningAndKeepsItsFiguresWhenItFades(t *testing.T) {
	p := NewPeriod(noon, noon.Add(10*time.Minute), "")
	for second := range 600 {
		s := pgstat.Snapshot{TakenAt: noon.Add(time.Duration(second+1) * time.Second)}
		s.ServerTime.At, s.ServerTime.Value = s.TakenAt, pgstat.ServerTime{{Wait: pgstat.Wait{Sessions: 1}}}
		findings := []diagnose.Finding{{ID: diagnose.ChurnPattern, Severity: diagnose.Warning, Impact: new(0.1)}}
		if summary := map[bool]string{true: "Heavy", false: "Fading"}[second < 250]; second < 300 {
			findings = append(findings, diagnose.Finding{ID: diagnose.Spilling, Impact: new(0.8), Summary: summary})
		}
		p.Add(&s, findings)
	}
	wantWords(t, p.Document(Extras{}).Data.Verdict, "The largest cost was 40% of server time. Heavy.")
}
