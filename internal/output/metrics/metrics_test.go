package metrics

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/pgstat"
)

var now = time.Unix(1772420000, 0)

func known[T any](value T) pgstat.Reading[T] {
	return pgstat.Reading[T]{Value: value, At: now.Add(-time.Second)}
}

func reading() Reading {
	return Reading{
		Recording: true,
		Findings:  []diagnose.Finding{{ID: "temp-on-disk", Database: "erp", Severity: diagnose.Warning, Statements: []string{"select secret"}}},
		Growths:   map[string]int64{"/ram": 1},
		Snapshot: pgstat.Snapshot{
			TakenAt: now, Focus: "erp",
			Cluster: pgstat.Cluster{
				Server: known(pgstat.Server{VersionNum: 170010}),
				Protections: known([]protection.Protection{
					{Path: "/ram", Set: safedir.Limits{Size: 1000}, Ceiling: safedir.Limits{Size: 8000, Inodes: 400}},
				}),
				Host:      known(pgstat.Host{MemoryBytes: 512 << 30, AvailableBytes: 31 << 30}),
				TempFiles: known(pgstat.Split{InRAM: 20, OnDisk: 3}), TempBytes: known(pgstat.Split{InRAM: 900, OnDisk: 40}),
				Ownership: known(pgstat.Ownership{Leftover: pgstat.Usage{Files: 1, Bytes: 8}}),
				Spills:    known(pgstat.Spills{Usage: pgstat.Usage{Files: 2, Bytes: 1200}}),
				Spilling: known(pgstat.Spilling{Spillers: []pgstat.Spiller{
					{Database: "erp", Client: pgstat.Client{Role: "erp_app"}, Kind: "SELECT", BytesPerSecond: 5000, FilesPerSecond: 3},
				}}),
				RAMDisks:  known([]pgstat.RAMDisk{{Path: "/ram", Database: "erp", SizeBytes: 2000, UsedBytes: 900, Inodes: 50, InodesUsed: 21}}),
				Permanent: known([]pgstat.PermanentObject{}),
				Sessions: known([]pgstat.Session{
					{State: "idle", Statement: "select secret", XminAge: 77, TempBytes: pgstat.Split{InRAM: 500}}, {State: "disabled"},
				}),
				Waits: known(pgstat.Waits{Average: []pgstat.Wait{{Type: "LWLock", Event: "LockManager", Sessions: 11.4}}}),
			},
			Databases: known([]pgstat.Database{
				{
					Name: "crm", CatalogLock: &connect.CatalogLockError{},
					Catalogs: pgstat.Reading[[]pgstat.Catalog]{Missing: &pgstat.Reason{Text: "locked"}},
				},
				{
					Name: "erp", TempFiles: known(pgstat.Split{InRAM: 20, OnDisk: 3}), TempBytes: known(pgstat.Split{InRAM: 900, OnDisk: 40}),
					Churn: known(pgstat.Churn{Created: 310, Truncated: 1530, Dropped: 305.5}), Busy: known(12.5), CPU: known(3.25),
					Catalogs: known([]pgstat.Catalog{{Name: "pg_class", Bytes: 611319808, DeadRows: 9}}), CatalogBytes: known[int64](611319808),
				},
			}),
		},
	}
}

func promtool(t *testing.T, input []byte, args ...string) {
	t.Helper()
	_, err := exec.LookPath("promtool")
	pgtest.Need(t, err == nil, "promtool")
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = bytes.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

var update = flag.Bool("update", false, "rewrite testdata/metrics.txt")

func TestNamesAndValuesStayAsPromised(t *testing.T) {
	got := Text(reading())
	if *update {
		pgtest.Must(t, os.WriteFile("testdata/metrics.txt", got, 0o644))
	}
	want, _ := os.ReadFile("testdata/metrics.txt")
	if !slices.Equal(sortedLines(got), sortedLines(want)) {
		t.Errorf("the metrics have changed:\n%s", got)
	}
	promtool(t, got, "check", "metrics")
}

// sortedLines lets the metrics come in any order.
func sortedLines(page []byte) []string { return slices.Sorted(strings.Lines(string(page))) }

func TestLabelsStayTextAndAreBounded(t *testing.T) {
	r := reading()
	s := &r.Snapshot
	s.Focus = "a\"} 1\nevil_metric 1 \\\xff\x1b[2J"
	s.Databases.Value[1].Name = s.Focus
	for i := range 1000 {
		s.RAMDisks.Value = append(s.RAMDisks.Value, pgstat.RAMDisk{Path: fmt.Sprint("/", i), Database: s.Focus, SizeBytes: 1})
		s.Waits.Value.Average = append(s.Waits.Value.Average, pgstat.Wait{Type: "Extension", Event: fmt.Sprint(i), Sessions: 1})
		s.Sessions.Value = append(s.Sessions.Value, pgstat.Session{PID: int32(i), State: fmt.Sprint(i)})
	}
	page := Text(r)
	promtool(t, page, "check", "metrics")
	lines := strings.Split(strings.TrimSpace(string(page)), "\n")
	foreign := func(line string) bool { return !strings.HasPrefix(line, "# ") && !strings.HasPrefix(line, prefix) }
	if len(lines) > 300 || slices.ContainsFunc(lines, foreign) ||
		!slices.Contains(lines, `pgtempest_waiting_sessions{type="other",event="other"} 981`) {
		t.Errorf("%d lines:\n%s", len(lines), page)
	}
}

func TestTheWorstAreKeptWhenSomeAreLeftOut(t *testing.T) {
	r := reading()
	s := &r.Snapshot
	for i := range 200 {
		name := fmt.Sprint("db", i)
		s.RAMDisks.Value = append(s.RAMDisks.Value, pgstat.RAMDisk{Path: "/" + name, Database: name, SizeBytes: 1000, UsedBytes: 1, Inodes: 100})
		// Two names that are not UTF-8 can come to the same label.
		s.Databases.Value = append(s.Databases.Value,
			pgstat.Database{Name: string([]byte{0xe0 + byte(i%2), byte('0' + i/2%40)}), CatalogBytes: known[int64](1)})
		r.Findings = append(r.Findings, diagnose.Finding{ID: "temp-on-disk", Database: name, Severity: diagnose.Info})
	}
	s.RAMDisks.Value[150].UsedBytes, s.RAMDisks.Value[200].InodesUsed = 990, 99
	page := Text(r)
	promtool(t, page, "check", "metrics")
	for part, want := range map[string]int{
		`ram_disk_used_bytes{database="db149"`: 1, `ram_disk_used_inodes{database="db199"`: 1, "ram_disk_used_bytes{": mostDisks,
		`database_catalog_locked{database="crm"}`: 1, "database_catalog_bytes{": mostDatabases - 1, "pgtempest_databases 202": 1,
		"pgtempest_finding{": 1, `pgtempest_finding{id="temp-on-disk",severity="warning"}`: 1,
		`database_finding{database="erp"`: 1, "database_finding{": mostFindings,
	} {
		if got := bytes.Count(page, []byte(part)); got != want {
			t.Errorf("%s stands %d times, want %d", part, got, want)
		}
	}
	if lines := sortedLines(page); len(slices.Compact(slices.Clone(lines))) != len(lines) {
		t.Errorf("a series stands twice:\n%s", page)
	}
}

func namesIn(text []byte) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`pgtempest_[a-z_]+`).FindAllString(string(text), -1))))
}

func TestWhatIsUnknownIsLeftOut(t *testing.T) {
	stale := pgstat.Reading[pgstat.Split]{Value: pgstat.Split{InRAM: 5}, At: now, Missing: &pgstat.Reason{Text: "gone"}}
	got := namesIn(Text(Reading{Snapshot: pgstat.Snapshot{TakenAt: now, Cluster: pgstat.Cluster{TempFiles: stale}}}))
	want := "pgtempest_history_recording pgtempest_section_age_seconds pgtempest_section_known " +
		"pgtempest_snapshot_timestamp_seconds pgtempest_up"
	if strings.Join(got, " ") != want {
		t.Errorf("got %v", got)
	}
}

func TestAlertsDashboardAndManualNameRealMetrics(t *testing.T) {
	served := namesIn(Text(reading()))
	for _, file := range []string{"prometheus/alerts.yml", "grafana/dashboard.json", "zabbix/template.yaml"} {
		content, err := os.ReadFile("../../../packaging/" + file)
		pgtest.Must(t, err)
		for _, name := range namesIn(content) {
			if !slices.Contains(served, name) {
				t.Errorf("%s uses %s, which is not served", file, name)
			}
		}
	}
}

func TestAlertRules(t *testing.T) {
	promtool(t, nil, "test", "rules", "../../../packaging/prometheus/alerts_test.yml")
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"9792": "127.0.0.1:9792", ":9792": ":9792", "[::1]:9792": "[::1]:9792", "http://db1:9792/metrics": "db1:9792",
		"": "", "db1": "", "db1:99999": "", "::1": "",
	} {
		got, err := ParseAddress(text)
		if got != want || (err == nil) != (want != "") {
			t.Errorf("%q is %q, %v", text, got, err)
		}
	}
}
