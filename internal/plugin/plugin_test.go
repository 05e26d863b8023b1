package plugin

import (
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
)

func known[T any](value T) pgstat.Section[T] {
	return pgstat.Section[T]{Value: value, At: time.Unix(1, 0)}
}

type input struct {
	pgstat.Snapshot
	Limits
	findings []diagnose.Finding
}

func TestJudge(t *testing.T) {
	odd := diagnose.Finding{ID: "odd", Severity: diagnose.Warning, Summary: "a|b;c\nd"}
	for want, change := range map[string]func(*input){
		"OK - RAM disk of erp is 80% full (800 B of 1000 B), 20 temp files in RAM, 3 on disk, pg_class is 2 KiB | ram_disk_space=80%;80;95;0;100 " +
			"ram_disk_inodes=21%;80;95;0;100 files_in_ram=20;;;0 files_on_disk=3;;;0 largest_catalog=2048B;;;0": func(*input) {},
		"OK - no RAM disk, 20": func(in *input) { in.RAMDisks.Value = nil },
		"WARNING - RAM disk of erp is 80% full (801 B of 1000 B) |": func(in *input) { in.RAMDisks.Value[0].UsedBytes = 801 },
		"CRITICAL - RAM disk of erp has used 96% of 100 inodes |":   func(in *input) { in.RAMDisks.Value[0].InodesUsed = 96 },
		"CRITICAL - pg_class is 2 KiB, 20 temp files in RAM, 3 on":  func(in *input) { in.Files.Warning, in.Catalog.Critical = 2, 2000 },
		"WARNING - a/b,c d [odd] |":                                 func(in *input) { in.findings = []diagnose.Finding{odd} },
		"OK - RAM":                                                  func(in *input) { in.findings, in.Ignored = []diagnose.Finding{odd}, []string{"odd"} },
		"OK - RAM disk": func(in *input) {
			in.findings = []diagnose.Finding{{ID: diagnose.RAMDiskFilling, Severity: diagnose.Critical}, {ID: "advice", Severity: diagnose.Info}}
		},
		"UNKNOWN - cannot read RAM disks: needs root | files_in_ram": func(in *input) { in.RAMDisks.Problem = "needs root" },
		"OK - 20 temp files":          func(in *input) { in.RAMDisks.Problem, in.Fill = "needs root", Threshold{} },
		"UNKNOWN - no free slot |":    func(in *input) { in.Server.Problem = "no free slot" },
		"CRITICAL - RAM disk of erp ": func(in *input) { in.Server.Problem, in.RAMDisks.Value[0].UsedBytes = "no free slot", 990 },
	} {
		in := input{Limits: Limits{Fill: Threshold{80, 95}}, Snapshot: pgstat.Snapshot{
			Server: known(pgstat.Server{}), TempFiles: known(pgstat.Split{InRAM: 20, OnDisk: 3}),
			RAMDisks: known([]pgstat.RAMDisk{{Database: "erp", SizeBytes: 1000, UsedBytes: 800, Inodes: 100, InodesUsed: 21}}),
			Catalogs: known([]pgstat.Catalog{{Name: "pg_type", Bytes: 10}, {Name: "pg_class", Bytes: 2048}}),
		}}
		change(&in)
		if got := Judge(in.Snapshot, in.findings, in.Limits).String(); !strings.HasPrefix(got, "PGTEMPEST "+want) {
			t.Errorf("got  %s\nwant PGTEMPEST %s", got, want)
		}
	}
}
