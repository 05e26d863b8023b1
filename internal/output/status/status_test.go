package status

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
)

var now = time.Unix(1772420000, 0)

func known[T any](value T) pgstat.Reading[T] { return pgstat.Reading[T]{Value: value, At: now} }

// snapshots are one in which everything is known, one with gaps, and one in which nothing is.
func snapshots() []pgstat.Snapshot {
	rate := func(perSecond float64) pgstat.Rate { return pgstat.Rate{PerSecond: perSecond, Known: true} }
	whole := pgstat.Snapshot{
		TakenAt: now, Address: "db1:5432", Only: "r&d", Focus: "r&d",
		Cluster: pgstat.Cluster{
			Server: known(pgstat.Server{VersionNum: 170010}),
			Host: known(pgstat.Host{
				MemoryBytes: 512 << 40, AvailableBytes: 31 << 30, SwapUsedBytes: 4096, Busy: rate(0.61234), IOWait: rate(0), DiskWrites: rate(5e6),
			}),
			TempFiles: known(pgstat.Split{InRAM: 20, OnDisk: 3}), TempBytes: known(pgstat.Split{InRAM: 900, OnDisk: 40}),
			Ownership: known(pgstat.Ownership{Leftover: pgstat.Usage{Files: 1, Bytes: 8}}),
			Spills:    known(pgstat.Spills{Usage: pgstat.Usage{Files: 2, Bytes: 1200}}),
			Spilling: known(pgstat.Spilling{Spillers: []pgstat.Spiller{
				{Database: "erp", Client: pgstat.Client{Role: "erp_app"}, Kind: "SELECT", BytesPerSecond: 5000, FilesPerSecond: 3},
			}}),
			RAMDisks: known([]pgstat.RAMDisk{{
				Path: "/ram", Database: "erp", SizeBytes: 2000, UsedBytes: 900, Inodes: 50, InodesUsed: 21, FullIn: time.Minute,
			}}),
			Permanent: known([]pgstat.PermanentObject{{Database: "erp", Name: "ledger", InRAM: true}}),
			Sessions:  known([]pgstat.Session{{PID: 7, User: "app", State: "idle", TempKnown: true, TempBytes: pgstat.Split{InRAM: 500}}}),
			Waits:     known(pgstat.Waits{Average: []pgstat.Wait{{Type: "LWLock", Event: "LockManager", Sessions: 11.4}}}),
		},
	}
	d := pgstat.Database{
		Name:     "r&d",
		Churn:    known(pgstat.Churn{Created: 310, Truncated: 1530, Dropped: 305.55555}),
		Catalogs: known([]pgstat.Catalog{{Name: "pg_class", HeapBytes: 8192, Bytes: 611319808}}),
	}
	whole.Databases = known([]pgstat.Database{d})
	gaps := whole
	d.Churn.Missing = &pgstat.Reason{Text: "a system catalog is locked"}
	gaps.Databases = known([]pgstat.Database{d})
	gaps.Host.Value = pgstat.Host{MemoryBytes: 1 << 30}
	gaps.TempBytes.Missing, gaps.Permanent.Value = &pgstat.Reason{Text: "no answer"}, nil
	return []pgstat.Snapshot{whole, gaps, {TakenAt: now, Only: "r&d"}}
}

// released.json holds what the first release wrote. Later ones may add keys, and change nothing.
func TestEveryReleasedKeyKeepsItsValue(t *testing.T) {
	content, err := os.ReadFile("testdata/released.json")
	pgtest.Must(t, err)
	var released []json.RawMessage
	pgtest.Must(t, json.Unmarshal(content, &released))
	for i, s := range snapshots() {
		written, err := json.Marshal(Document(s))
		pgtest.Must(t, err)
		got := map[string]string{}
		flatten(written, "", got)
		want := map[string]string{}
		flatten(released[i], "", want)
		for path, value := range want {
			if got[path] != value {
				t.Errorf("snapshot %d has %s = %q, want %q", i, path, got[path], value)
			}
		}
	}
}

// flatten notes each value beneath a JSON value, by its path.
func flatten(value json.RawMessage, path string, into map[string]string) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	var text *string
	switch {
	case json.Unmarshal(value, &object) == nil && object != nil:
		into[path] = "an object"
		for key, member := range object {
			flatten(member, path+"."+key, into)
		}
	case json.Unmarshal(value, &list) == nil && list != nil:
		into[path] = fmt.Sprint("a list of ", len(list))
		for i, element := range list {
			flatten(element, fmt.Sprint(path, ".", i), into)
		}
	case json.Unmarshal(value, &text) == nil && text != nil:
		into[path] = "the text " + *text
	default:
		into[path] = string(value)
	}
}

var update = flag.Bool("update", false, "rewrite testdata/report.txt")

func TestReport(t *testing.T) {
	got := strings.Join(each(Text)(snapshots()), "\n") + "\n"
	if *update {
		pgtest.Must(t, os.WriteFile("testdata/report.txt", []byte(got), 0o644))
	}
	if want, _ := os.ReadFile("testdata/report.txt"); got != string(want) {
		t.Error(udiff.Unified("want", "got", string(want), got))
	}
}
