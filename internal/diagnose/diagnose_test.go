package diagnose

import (
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// These tests pin thresholds and wording. Package remedy provokes each finding on a real server.

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func read[T any](value T) pgstat.Reading[T] { return pgstat.Reading[T]{Value: value, At: noon} }

func headline(findings []Finding) string {
	if len(findings) == 0 {
		return ""
	}
	return findings[0].Severity.String() + ": " + findings[0].Summary
}

func withDisk(sizeMiB, usedMiB int64, fullIn time.Duration) (s pgstat.Snapshot) {
	s.RAMDisks = read([]pgstat.RAMDisk{{Database: "erp", SizeBytes: sizeMiB * units.MiB, UsedBytes: usedMiB * units.MiB, FullIn: fullIn}})
	return s
}

func withDatabase(d pgstat.Database) pgstat.Snapshot {
	return pgstat.Snapshot{Databases: read([]pgstat.Database{d})}
}

var bloatedClass = read([]pgstat.Bloat{{Catalog: "pg_class", Name: "pg_class", Bytes: 100 * units.MiB, Compact: units.MiB}})

func TestAnExpectedGapDoesNotHideAFailure(t *testing.T) {
	gap := explainGap(map[pgstat.Reason][]string{*pgstat.ErrClosed: {"archive"}, {Text: "it timed out"}: {"crm"}}, 5)
	if gap != (Gap{Reason: "in database crm: it timed out; also in database archive", Failed: true, Partial: true}) {
		t.Errorf("got %+v", gap)
	}
}

func TestThresholds(t *testing.T) {
	held := withDisk(1000, 780, 4*time.Minute)
	held.Sessions = read([]pgstat.Session{{
		PID: 4121, State: "idle", User: "erp_app", Database: "erp", TempBytes: pgstat.Split{InRAM: 476 * units.MiB},
	}})
	onHost := func(s pgstat.Snapshot, availableMiB, swappedMiB int64) pgstat.Snapshot {
		s.Host = read(pgstat.Host{
			MemoryBytes: 8 * units.GiB, AvailableBytes: availableMiB * units.MiB, SwapBytes: units.GiB, SwapUsedBytes: swappedMiB * units.MiB,
		})
		return s
	}
	stale := withDisk(100, 100, 0)
	stale.RAMDisks.Missing = &pgstat.Reason{Text: "the server has stopped"}
	crowded := onHost(withDatabase(pgstat.Database{TempSettings: read(pgstat.TempSettings{TempBuffers: 5 * units.GiB})}), 4096, 0)
	crowded.Sessions = read([]pgstat.Session{{TempFiles: pgstat.Split{InRAM: 1}}, {TempFiles: pgstat.Split{InRAM: 1}}})

	for name, c := range map[string]struct {
		snapshot pgstat.Snapshot
		want     string
	}{
		"nothing known":    {pgstat.Snapshot{}, ""},
		"stale":            {stale, ""},
		"below the mark":   {withDisk(100, 79, 0), ""},
		"a job begins":     {withDisk(100, 10, time.Minute), ""},
		"a slow rise":      {withDisk(100, 50, time.Hour), ""},
		"at the mark":      {withDisk(100, 80, 0), "warning: RAM disk is 80% full"},
		"about to be full": {withDisk(100, 60, time.Minute), "critical: RAM disk full in about 60s"},
		"one holder":       {held, "warning: RAM disk full in about 4m: pid 4121 of role erp_app holds 61% of it"},
		"ample memory":     {onHost(withDisk(1024, 512, 0), 4096, 0), ""},
		"scarce memory": {onHost(withDisk(1024, 512, 0), 300, 0), "warning: The RAM disk may grow by 512 MiB, " +
			"but only 300 MiB of memory is available"},
		"most of memory": {onHost(withDisk(6144, 0, 0), 7000, 0), "warning: A full RAM disk would take 75% of the server's memory"},
		"no limit":       {onHost(withDisk(0, 0, 0), 4096, 0), "critical: The RAM disk has no size limit"},
		"swapping": {onHost(withDisk(1024, 512, 0), 4096, 300), "info: 300 MiB of swap is in use, " +
			"and the RAM disk's pages may be among it"},
		"buffers add up": {crowded, "warning: temp_buffers lets sessions take 10 GiB, but the server has 8 GiB"},
	} {
		if got := headline(Findings(c.snapshot)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyAHolderThatMattersIsBlamed(t *testing.T) {
	// A minute's dead rows lie in pg_class, at 1,000 transactions and 1,000 truncations a second.
	s := withDatabase(pgstat.Database{
		Bloat:    bloatedClass,
		Catalogs: read([]pgstat.Catalog{{Name: "pg_class", HeapBytes: 100 * units.MiB, Bytes: 110 * units.MiB, DeadRows: 60_000}}),
		Churn:    read(pgstat.Churn{Truncated: 1000}),
	})
	s.Workload = read(pgstat.Workload{Writes: 1000})
	for holder, want := range map[bloat.Holder]bool{
		{Kind: "session", XminAge: 900, Held: 900 * time.Millisecond}:              false,
		{Kind: "session", Active: true, XminAge: 10_000, Held: 10 * time.Second}:   false,
		{Kind: "session", Active: true, XminAge: 40_000, Held: 40 * time.Second}:   true,
		{Kind: "session", XminAge: 1, Held: 6 * time.Second}:                       true,
		{Kind: "standby", Active: true, XminAge: 10_000}:                           false,
		{Kind: "replication slot", Active: true, XminAge: 500_000}:                 true,
		{Kind: "replication slot", XminAge: 1}:                                     true,
		{Kind: "prepared transaction", XminAge: 100, Held: 100 * time.Millisecond}: false,
		{Kind: "prepared transaction", XminAge: 3, Held: 3 * time.Second}:          true,
	} {
		s.Holders = read(bloat.Holders{holder})
		if got := len(Pinning(Subject{&s, s.Focused()})) > 0; got != want {
			t.Errorf("%+v is blamed: %t", holder, got)
		}
	}
}

func TestARateThatWobblesDoesNotFlicker(t *testing.T) {
	var steady Steady
	var shown strings.Builder
	for second, rate := range []float64{99, 101, 99, 101, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0} {
		s := withDatabase(pgstat.Database{Churn: read(pgstat.Churn{Truncated: rate})})
		s.TakenAt = noon.Add(time.Duration(second) * time.Second)
		shown.WriteByte(byte('0' + len(steady.Findings(s))))
	}
	if got := shown.String(); got != "011111111111100" {
		t.Errorf("findings by the second: %s", got)
	}
}

func TestAFindingEndsWithItsRemedy(t *testing.T) {
	var steady Steady
	before, after := steady.Findings(withDisk(64, 60, 14*time.Second)), steady.Findings(withDisk(128, 60, 0))
	if len(before) != 1 || len(after) != 0 {
		t.Errorf("before a resize: %q; after it: %q", headline(before), headline(after))
	}
	for size, want := range map[int64]int{100 * units.MiB: 1, units.MiB: 0} {
		s := withDatabase(pgstat.Database{
			Bloat: bloatedClass, Catalogs: read([]pgstat.Catalog{{Name: "pg_class", HeapBytes: size, Bytes: size}}),
		})
		if len(Findings(s)) != want {
			t.Errorf("with pg_class at %d bytes: %q", size, headline(Findings(s)))
		}
	}
}

func TestNoFindingOutlivesTheRAMDiskThatItIsAbout(t *testing.T) {
	s := withDisk(6*1024, 1, 0)
	s.Host = read(pgstat.Host{MemoryBytes: 8 * units.GiB, AvailableBytes: 7 * units.GiB})
	s.Databases = read([]pgstat.Database{{Name: "erp"}})
	s.Routes = read([]pgstat.Route{{Database: "erp", Role: "app"}})
	s.Sessions = read([]pgstat.Session{{
		Database: "erp", User: "app", TempFiles: pgstat.Split{OnDisk: 40}, TempBytes: pgstat.Split{OnDisk: 40 * units.MiB},
	}})
	var steady Steady
	before := steady.Findings(s)
	s.RAMDisks.Value = nil
	if after := steady.Findings(s); len(before) != 2 || len(after) != 0 {
		t.Errorf("%d findings with the RAM disk, and %q without it", len(before), headline(after))
	}
}

func TestAGainAboveTheImpactIsExplained(t *testing.T) {
	for high, want := range map[float64]bool{0.3: false, 0.41: false, 0.59: true} {
		text := Finding{Impact: new(0.41), Gain: &pgstat.Gain{Low: 0.27, High: high}}.GainText()
		if strings.Contains(text, "can be more") != want {
			t.Errorf("for an impact of 41%%: %s", text)
		}
	}
}

func TestAProtectedDiskIsJudgedByWhatItCanGrowTo(t *testing.T) {
	const mib, reserve = units.MiB, 300
	for name, c := range map[string]struct {
		used, size, spare, grantedToOther int64
		headline, evidence                string
	}{
		"far from the ceiling":   {used: 90, size: 100, spare: 2000},
		"near the ceiling":       {820, 1000, 2000, 0, "critical: RAM disk is 82% full", "ceiling of 1000 MiB"},
		"short of memory":        {170, 200, 30, 0, "critical: RAM disk is 85% full", "past 200 MiB"},
		"another disk has taken": {170, 200, 430, 400, "critical: RAM disk is 85% full", "past 200 MiB"},
	} {
		set, ceiling := safedir.Limits{Size: 100 * mib}, safedir.Limits{Size: 1000 * mib}
		s := pgstat.Snapshot{Cluster: pgstat.Cluster{
			Host: read(pgstat.Host{MemoryBytes: 10 * reserve * mib, AvailableBytes: (c.spare + reserve) * mib}),
			RAMDisks: read([]pgstat.RAMDisk{
				{Path: "/a", UsedBytes: c.used * mib, SizeBytes: c.size * mib}, {Path: "/b", SizeBytes: (100 + c.grantedToOther) * mib},
			}),
			Protections: read([]protection.Protection{{Path: "/a", Set: set, Ceiling: ceiling}, {Path: "/b", Set: set, Ceiling: ceiling}}),
		}}
		if c.headline == "" {
			s.RAMDisks.Value[0].FullIn = time.Minute // of the mounted size, not of the ceiling
		}
		// A second finding would mean that memory-risk, too, took the disks for larger than they are.
		findings := Findings(s)
		if headline(findings) != c.headline || len(findings) > 1 || len(findings) == 1 && !strings.Contains(findings[0].Evidence[0], c.evidence) {
			t.Errorf("%s: %+v", name, findings)
		}
	}
}
