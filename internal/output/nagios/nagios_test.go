package nagios

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
)

func known[T any](value T) pgstat.Reading[T] {
	return pgstat.Reading[T]{Value: value, At: time.Unix(1, 0)}
}

type input struct {
	pgstat.Snapshot
	Limits
	findings  []diagnose.Finding
	unchecked gaps
}

type gaps = map[string]diagnose.Gap

func TestJudge(t *testing.T) {
	odd := diagnose.Finding{ID: "odd", Severity: diagnose.Warning, Summary: "a|b;c\nd"}
	damaged, remote := gaps{"b": {Reason: "damaged", Failed: true}}, diagnose.Gap{Reason: "remote"}
	needsRoot, noSlot := &pgstat.Reason{Kind: pgstat.NoAccess, Text: "needs root"}, &pgstat.Reason{Text: "no free slot"}
	for want, change := range map[string]func(*input){
		"OK - RAM disk of erp is 80% full (800 B of 1000 B), 20 temp files in RAM, 3 on disk, " +
			"pg_class is 2 KiB | ram_disk_space=80%;80;95;0;100 " +
			"ram_disk_inodes=21%;80;95;0;100 files_in_ram=20;;;0 files_on_disk=3;;;0 largest_catalog=2048B;;;0": func(*input) {},
		"OK - no RAM disk, 20": func(in *input) { in.RAMDisks.Value = nil },
		"WARNING - RAM disk of erp is 80% full (801 B of 1000 B) |": func(in *input) { in.RAMDisks.Value[0].UsedBytes = 801 },
		"CRITICAL - RAM disk of erp has used 96% of 100 inodes |":   func(in *input) { in.RAMDisks.Value[0].InodesUsed = 96 },
		"CRITICAL - pg_class is 2 KiB, 20 temp files in RAM, 3 on": func(in *input) {
			in.Files.Warning, in.Catalog.Critical = Above(2), Above(2000)
		},
		"WARNING - a/b,c d [odd] |": func(in *input) { in.findings = []diagnose.Finding{odd} },
		"OK - RAM": func(in *input) {
			in.findings, in.Ignored = []diagnose.Finding{odd}, []string{"odd"}
		},
		"OK - RAM disk": func(in *input) {
			in.findings = []diagnose.Finding{{ID: diagnose.RAMDiskFilling, Severity: diagnose.Critical}, {ID: "advice", Severity: diagnose.Info}}
			in.Ignored = []string{diagnose.RAMDiskFilling}
		},
		"CRITICAL - full soon [ram-disk-filling] |": func(in *input) {
			in.findings = []diagnose.Finding{{ID: diagnose.RAMDiskFilling, Severity: diagnose.Critical, Summary: "full soon"}}
		},
		"WARNING - RAM disk of erp is 90% full (900 B of 1000 B) |": func(in *input) {
			in.RAMDisks.Value[0].UsedBytes, in.findings = 900, []diagnose.Finding{{ID: diagnose.RAMDiskFilling, Severity: diagnose.Warning}}
		},
		"UNKNOWN - not checked: a b (b: the record is damaged) |": func(in *input) {
			in.unchecked = gaps{"a": {Reason: pgstat.ErrPostponed.Text}, "b": {Reason: "the record is damaged", Failed: true}}
		},
		"WARNING - a/b,c d [odd], not checked: b (damaged) |": func(in *input) {
			in.findings, in.unchecked = []diagnose.Finding{odd}, damaged
		},
		"OK - no RAM disk, 20 temp files in RAM, 3 on disk, pg_class is 2 KiB |": func(in *input) {
			in.RAMDisks.Value, in.unchecked, in.Ignored = nil, damaged, []string{"b"}
		},
		"OK - no RAM disk, 20 temp files in RAM, 3 on disk, pg_class is 2 KiB, not checked: a b (" + remote.Reason + ") |": func(in *input) {
			in.RAMDisks.Value, in.unchecked = nil, gaps{"a": remote, "b": remote}
		},
		"UNKNOWN - cannot read RAM disks: needs root | files_in_ram": func(in *input) { in.RAMDisks.Missing = needsRoot },
		"OK - 20 temp files":          func(in *input) { in.RAMDisks.Missing, in.Fill = needsRoot, Threshold{} },
		"UNKNOWN - no free slot |":    func(in *input) { in.Server.Missing = noSlot },
		"CRITICAL - RAM disk of erp ": func(in *input) { in.Server.Missing, in.RAMDisks.Value[0].UsedBytes = noSlot, 990 },
	} {
		in := input{Limits: Limits{Fill: Threshold{Above(80), Above(95)}}, Snapshot: pgstat.Snapshot{Cluster: pgstat.Cluster{
			Server: known(pgstat.Server{}), TempFiles: known(pgstat.Split{InRAM: 20, OnDisk: 3}),
			RAMDisks: known([]pgstat.RAMDisk{{Database: "erp", SizeBytes: 1000, UsedBytes: 800, Inodes: 100, InodesUsed: 21}}),
		}}}
		catalogs := known([]pgstat.Catalog{{Name: "pg_type", Bytes: 10}, {Name: "pg_class", Bytes: 2048}})
		in.Only, in.Focus, in.Databases = "erp", "erp", known([]pgstat.Database{{Name: "erp", Catalogs: catalogs}})
		change(&in)
		got := Judge(in.Snapshot, in.findings, in.unchecked, in.Limits).String()
		if !strings.HasPrefix(got, "PGTEMPEST "+want) {
			t.Errorf("got  %s\nwant PGTEMPEST %s", got, want)
		}
	}
}

func TestRangesAreThoseOfTheMonitoringPlugins(t *testing.T) {
	for text, want := range map[string]string{ // whether -1, 5, 10, 15, 20 and 25 alert
		"10": "x..xxx", "10:": "xx....", "~:10": "...xxx", "10:20": "xx...x", "@10:20": "..xxx.", "@10": ".xx...", "0": "......",
	} {
		r, err := ParseRange(text, func(text string) (float64, error) { return strconv.ParseFloat(text, 64) })
		var got strings.Builder
		for _, value := range []float64{-1, 5, 10, 15, 20, 25} {
			got.WriteString(map[bool]string{true: "x", false: "."}[r.alerts(value)])
		}
		shown := map[string]string{"@10": "@0:10", "0": ""}
		if err != nil || got.String() != want || r.String() != text && r.String() != shown[text] {
			t.Errorf("%s is read as %s, and gives %s, %v", text, r, &got, err)
		}
	}
	for _, text := range []string{"20:10", "", "@", "1:2:3", "x"} {
		_, err := ParseRange(text, func(text string) (float64, error) { return strconv.ParseFloat(text, 64) })
		if err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
