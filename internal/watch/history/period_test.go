package history

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/output/report"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestAProofOfFormat1OpensAndSurvivesARestart(t *testing.T) {
	stateDir := t.TempDir()
	pgtest.Must(t, os.CopyFS(stateDir+"/history/local-5432", os.DirFS("testdata/proof1")))
	place := placeOf(stateDir, "/run", 5432, "/srv/a", "erp")
	recorder := place.Record(Options{})
	recorder.AddProfile(proof.Profile{At: time.Now(), InRAM: true, FileSystem: 0.016})
	recorder.Close()
	ledger := place.Proof()
	got := fmt.Sprint(ledger.Rows(), ledger.FileSystemShare())
	for _, want := range []string{
		"0.80 s of CPU and 0.10 s of waits, and wrote 10 MiB", "0.40 s of CPU and 0.05 s of waits, and wrote 5 MiB",
		"13.5% with no", "1.6% with one",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s in %s", want, got)
		}
	}
}

func TestAReportFindsAShortStormAndKeepsNamesAsText(t *testing.T) {
	const name = "<script>Склад\x1b[2J"
	dir, journal := t.TempDir(), state.Dir(t.TempDir())
	pgtest.Must(t, write(dir, 0, each(0, 2000, func(n int) Sample {
		if n < 1000 || n >= 1030 {
			return quiet(n)
		}
		s := quiet(n, diagnose.Finding{
			ID: diagnose.ChurnPattern, Database: name, Severity: diagnose.Warning, Summary: "A storm",
			Remedy: advice.Remedy{advice.Text("Reuse tables."), advice.Command{Job: advice.Bench}.Run("", ".")},
		})
		s.Snapshot.Focused().Churn = known(at(n), pgstat.Churn{Created: 4096})
		return s
	})))
	pgtest.Must(t, journal.Append(state.Event{At: at(1500), Command: "fix", Outcome: state.Done, Title: "Vacuum pg_class"}))
	period, samples := open(t, dir).Period(t.Context(), journal, at(0), at(2000), "")
	document := period.Document(report.Extras{})
	events := period.Timeline()
	if samples != 2000 || len(events) != 2 || !events[0].At.Equal(at(1000)) {
		t.Errorf("%d samples give %+v", samples, events)
	}
	other, _ := open(t, dir).Period(t.Context(), journal, at(0), at(2000), "crm")
	if strings.Contains(other.Document(report.Extras{}).Text(), "Склад") {
		t.Error("the report of one database names another")
	}
	for form, text := range map[string]string{"text": document.Text(), "HTML": document.HTML()} {
		for _, want := range []string{"Склад", "lasted for 29s", "4,096", ": Reuse tables.", "fix: Vacuum pg_class"} {
			if !strings.Contains(text, want) {
				t.Errorf("the %s lacks %q:\n%s", form, want, text)
			}
		}
		if strings.Contains(text, "\x1b") || form == "HTML" && strings.Contains(text, "<script") {
			t.Errorf("a name is not text in the %s", form)
		}
	}
}

func TestAStallIsInTheVerdictOfAPastRange(t *testing.T) {
	const lock = `pid 7 holds an exclusive lock on pg_class in database "crm"`
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, each(0, 100, func(n int) Sample {
		s := quiet(n)
		s.Snapshot.Only, s.Snapshot.Databases = "", known(at(n), []pgstat.Database{{Name: "crm"}})
		if n >= 40 && n <= 70 {
			s.Snapshot.Databases.Value[0].CatalogLock = &connect.CatalogLockError{PID: 7, Granted: true, Catalog: "pg_class", Database: "crm"}
		}
		return s
	})))
	period, _ := open(t, dir).Period(t.Context(), "", at(0), at(100), "")
	verdict := period.Document(report.Extras{}).Data.Verdict
	if !strings.HasPrefix(verdict, "Critical in database crm: The database is stalled: "+lock+". Seen for 30s") {
		t.Errorf("the verdict is %s", verdict)
	}
}

func TestAReportLeavesOutTheChangesOfOtherServersAndDatabases(t *testing.T) {
	journal := state.Dir(t.TempDir())
	dir := recordIn(t, placeOf(string(journal), "/run", 5432, "/srv/a", ""), 0, 10)
	for _, event := range []state.Event{
		{Port: 5439, DataDir: "/srv/a", Title: "Ours in database erp"},
		{Title: "Older in database erp"},
		{Port: 5433, Title: "In database erp"},
		{Port: 5432, DataDir: "/srv/b", Title: "In database erp"},
		{Port: 5432, Title: "In database erp_test"},
		{Port: 5432, Title: "In database erp.old"},
		{Port: 5432, Database: "erp 2", Title: "In database erp 2"},
		{Port: 5432, Database: "crm", Title: "Vacuum pg_class"},
	} {
		event.At, event.Command, event.Outcome = at(5), "watch", state.Done
		pgtest.Must(t, journal.Append(event))
	}
	period, _ := open(t, dir).Period(t.Context(), journal, at(0), at(10), "erp")
	events := period.Timeline()
	if len(events) != 2 || !strings.Contains(events[0].Text, "Ours") || !strings.Contains(events[1].Text, "Older") {
		t.Errorf("the timeline is %+v", events)
	}
}

func TestAShorterRetentionSaysWhatItDeletes(t *testing.T) {
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, quietly(0, 10)))
	got := Loss(dir, time.Hour)
	if !strings.Contains(got, "deletes the history from "+at(0).Local().Format(time.DateTime)) || Loss(dir, DefaultRetention) != "" {
		t.Errorf("got %q", got)
	}
}
