package history

import (
	"cmp"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/pgstat"
)

var midnight = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return midnight.Add(time.Duration(seconds) * time.Second) }

func known[T any](now time.Time, value T) pgstat.Reading[T] {
	return pgstat.Reading[T]{Value: value, At: now}
}

// quiet is a small sample, which carries its own number as the count of files in RAM.
func quiet(n int, findings ...diagnose.Finding) Sample {
	return Sample{Findings: findings, Snapshot: pgstat.Snapshot{
		TakenAt: at(n), Address: "db1:5432", Only: "erp", Focus: "erp",
		Cluster:   pgstat.Cluster{TempFiles: known(at(n), pgstat.Split{InRAM: int64(n)})},
		Databases: known(at(n), []pgstat.Database{{Name: "erp"}}),
	}}
}

func number(s Sample) int { return int(s.Snapshot.TempFiles.Value.InRAM) }

func each(from, to int, sample func(int) Sample) iter.Seq[Sample] {
	return func(yield func(Sample) bool) {
		for n := from; n < to; n++ {
			if !yield(sample(n)) {
				return
			}
		}
	}
}

func quietly(from, to int) iter.Seq[Sample] {
	return each(from, to, func(n int) Sample { return quiet(n) })
}

// busy is a hard case: 300 sessions, half of them active, in which every figure changes at random every second.
func busy(n int) Sample {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	rate := func(most float64) pgstat.Rate { return pgstat.Rate{PerSecond: random.Float64() * most, Known: true} }
	pages := func(most int64) int64 { return 8192 * random.Int64N(most) }
	waits := func() (waits []pgstat.Wait) {
		for i, event := range strings.Fields("LockManager WALWrite BufferContent BufferMapping ProcArray WALInsert SInvalRead XactSLRU") {
			waits = append(waits, pgstat.Wait{Type: "LWLock", Event: event, Sessions: (1 + random.Float64()) * float64(int(64)>>i)})
		}
		return waits
	}
	s, now := quiet(n), at(n)
	var sessions []pgstat.Session
	for i := range 300 {
		session := pgstat.Session{
			PID: int32(410000 + 7*i), Started: at(-37 * i), User: "erp_app", Database: "erp", Application: "1CV8",
			State: "idle", StateSince: at(n - random.IntN(30)), Kind: pick("SELECT", "INSERT", "TRUNCATE", "ANALYZE", "CREATE TEMP TABLE"),
			Statement: "select secret", TempKnown: true,
			TempFiles: pgstat.Split{InRAM: random.Int64N(2000)}, TempBytes: pgstat.Split{InRAM: pages(4000)},
		}
		if random.IntN(2) == 0 {
			session.State, session.Transaction, session.XminAge = "active", session.StateSince, random.Int64N(5000)
			session.WaitType, session.WaitEvent = "LWLock", pick("LockManager", "WALWrite", "BufferContent")
		}
		sessions = append(sessions, session)
	}
	slices.SortFunc(sessions, func(a, b pgstat.Session) int { return cmp.Compare(b.TempBytes.InRAM, a.TempBytes.InRAM) })
	var catalogs []pgstat.Catalog
	for i, name := range []string{"pg_class", "pg_attribute", "pg_depend", "pg_statistic", "pg_type", "pg_index"} {
		size := int64(n*(i+1))*8192 + 1<<28
		catalogs = append(catalogs, pgstat.Catalog{
			Name: name, HeapBytes: size, Bytes: 2 * size, Growth: rate(1e5), DeadRows: random.Int64N(1e6), Vacuumed: at(n / 60 * 60),
		})
	}
	var work pgstat.ServerTime
	for _, wait := range slices.Concat(waits(), waits()) {
		kind, files := pick("SELECT", "INSERT", "TRUNCATE"), random.Float64()/4
		work = append(work, pgstat.Work{
			Client: pgstat.Client{Role: "usr1c", Application: "1CV8"}, Kind: kind, Statement: kind + " pg_temp.ttN", Wait: wait,
			Causes: cpuprofile.Shares{cpuprofile.FileSystem: files, cpuprofile.Other: 1 - files},
		})
	}
	p := &s.Snapshot
	p.Server = known(at(n/5*5), pgstat.Server{VersionNum: 170010, Started: at(-86400)})
	p.Host = known(now, pgstat.Host{
		MemoryBytes: 512 << 30, AvailableBytes: pages(1 << 24), Busy: rate(1), IOWait: rate(1), DiskWrites: rate(1e8),
	})
	p.TempBytes = known(now, pgstat.Split{InRAM: pages(1 << 17)})
	p.Spills = known(now, pgstat.Spills{Usage: pgstat.Usage{Files: 2, Bytes: pages(1 << 17)}})
	p.RAMDisks = known(now, []pgstat.RAMDisk{{
		Path: "/mnt/dbtemp/PG_17_202406281/16384", Tablespace: "temp_ram", Database: "erp", SizeBytes: 1 << 30,
		UsedBytes: p.TempBytes.Value.InRAM, Inodes: 1 << 19, InodesUsed: random.Int64N(1 << 19), Growth: rate(1e6),
	}})
	p.Sessions, p.Focused().Catalogs, p.ServerTime = known(now, sessions), known(now, catalogs), known(now, work)
	p.Waits = known(now, pgstat.Waits{Average: waits(), Latest: waits()})
	churn := pgstat.Churn{Created: rate(500).PerSecond, Truncated: rate(2000).PerSecond, Dropped: rate(500).PerSecond}
	p.Focused().Churn = known(now, churn)
	for _, id := range []string{"lock-manager", "catalog-bloat", "vacuum-held-back"} {
		s.Findings = append(s.Findings, diagnose.Finding{
			ID: id, Severity: diagnose.Warning, Summary: fmt.Sprintf("%s stands at %d of %d", id, random.IntN(100), random.IntN(1000)),
			Evidence:   []string{fmt.Sprintf("pid %d holds %d MiB", sessions[0].PID, random.IntN(500))},
			Statements: []string{"select secret"},
			Remedy:     advice.Remedy{advice.Textf("Read the manual's page on %s, and then do what it says.", id)},
		})
	}
	return s
}

// write adds samples to a recording as a Recorder does, but waits for the disk
// and stops at the first failure.
func write(dir string, retention time.Duration, samples iter.Seq[Sample]) error {
	claim := func() (*safedir.Dir, error) { return openPrivate(dir) }
	w := &writer{Options: Options{Retention: retention}, claim: claim, alarms: onsetFinder{}}
	defer w.close()
	for sample := range samples {
		if err := w.write(storeSample(sample, false)); err != nil {
			return err
		}
	}
	return nil
}
