package views

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

func TestMain(m *testing.M) {
	pgtest.SeedProperties()
	os.Exit(m.Run())
}

var noon = time.Date(2026, 3, 2, 12, 4, 31, 0, time.UTC)

func at[T any](now time.Time, value T) pgstat.Reading[T] {
	return pgstat.Reading[T]{Value: value, At: now}
}

// stormy is a frame of a server in trouble. The given text fills every name and statement that a server supplies.
func stormy(now time.Time, text string) Frame {
	rate := func(x float64) pgstat.Rate { return pgstat.Rate{PerSecond: x, Known: true} }
	lockManager := pgstat.Wait{Type: "LWLock", Event: "LockManager", Sessions: 11.4}
	waits := []pgstat.Wait{lockManager, {Type: pgstat.OnCPU, Event: pgstat.OnCPU, Sessions: 7.9}, {Type: "IO", Event: text, Sessions: 0.01}}
	return Frame{
		Events: []state.Event{{At: now, Title: text}},
		Findings: []diagnose.Finding{
			{
				ID: "catalog-bloat", Severity: diagnose.Warning, Summary: text, Evidence: []string{text}, Remedy: advice.Remedy{advice.Text(text)},
				Fixable: true,
			},
			{ID: "vacuum-held-back", Severity: diagnose.Warning, Summary: "Vacuum of the catalogs is held back by pid 977 (" + text + "), for 42m"},
		},
		Snapshot: pgstat.Snapshot{
			TakenAt: now, Address: "db1:5432", Only: text, Focus: text,
			Databases: at(now, []pgstat.Database{{
				Name: text, TempFiles: at(now, pgstat.Split{InRAM: 212408, OnDisk: 3120}),
				Churn:    at(now, pgstat.Churn{Created: 310, Truncated: 1530}),
				Catalogs: at(now, []pgstat.Catalog{{Name: "pg_class", Bytes: 583 * units.MiB, Growth: rate(6 << 20 / 60.0)}}),
			}}),
			Cluster: pgstat.Cluster{
				Server: at(now, pgstat.Server{VersionNum: 170010}),
				Host: at(now,
					pgstat.Host{
						MemoryBytes: 512 * units.GiB, AvailableBytes: 31 * units.GiB, Busy: rate(0.62), IOWait: rate(0.04), DiskWrites: rate(5 << 20),
					}),
				TempFiles: at(now, pgstat.Split{InRAM: 212408, OnDisk: 3120}),
				TempBytes: at(now, pgstat.Split{InRAM: 798 * units.MiB, OnDisk: 41 * units.MiB}),
				Ownership: at(now, pgstat.Ownership{Leftover: pgstat.Usage{Files: 7, Bytes: units.MiB}}),
				Spills:    at(now, pgstat.Spills{Usage: pgstat.Usage{Files: 2, Bytes: 1288490188}}),
				RAMDisks: at(now, []pgstat.RAMDisk{{
					Path: text, Database: text, SizeBytes: units.GiB, UsedBytes: 798 * units.MiB, Inodes: 524288, InodesUsed: 212409,
					Growth: rate(1 << 20), FullIn: 4 * time.Minute,
				}}),
				Waits: at(now, pgstat.Waits{Average: waits, Latest: waits}),
				ServerTime: at(now, pgstat.ServerTime{
					{
						Database: text, Client: pgstat.Client{Application: text}, Kind: "TRUNCATE", Wait: lockManager,
						Causes: cpuprofile.Shares{cpuprofile.FileSystem: 0.2},
					},
					{Database: "crm", Wait: pgstat.Wait{Type: pgstat.OnCPU, Sessions: 1}},
				}),
				Routes: at(now, []pgstat.Route{{Role: "report", Database: text, Obstacle: pgstat.NotGranted}}),
				Sessions: at(now, []pgstat.Session{
					{PID: 4121, User: text, Application: text, State: "idle", Statement: text, TempKnown: true,
						TempFiles: pgstat.Split{InRAM: 96}, TempBytes: pgstat.Split{InRAM: 487 * units.MiB}},
					{PID: 977, User: "report", Database: text, State: "idle in transaction", Transaction: now.Add(-42 * time.Minute), XminAge: 9,
						Statement: "ANALYZE t_3", TempKnown: true, TempFiles: pgstat.Split{OnDisk: 1204}, TempBytes: pgstat.Split{OnDisk: units.MiB}},
					{PID: 3702, User: "mystery"},
				}),
			},
		},
	}
}

// A fakeUI answers every action at once. The real one, package ui, is tested on a terminal against a server.
type fakeUI struct {
	text    string
	refusal error
	applied int
	copied  string

	more     []string // databases
	warnings []string
}

func (f *fakeUI) actions() Actions {
	return Actions{
		Quit: func() {}, Refresh: func() {}, SetInterval: func(time.Duration) {}, Switch: func(int) {}, Open: func(string) {},
		SetMouse: func(bool) {},
		Proof: func() *proof.Ledger {
			return &proof.Ledger{Trials: []proof.Trial{{Database: f.text, Change: proof.Change(f.text)}}}
		},
		ReadPast: func(_, _ time.Time, _ func(pgstat.Snapshot), done func()) { done() },
		Report:   func(_ string, _, _ time.Time, done func(string, error)) { done(f.text, nil) },
		Choices:  []string{f.text, f.text},
		Copy:     func(text string) { f.copied = text },
		TempTables: func(_ pgstat.Session, done func([]pgstat.TempTable, error)) {
			done([]pgstat.TempTable{{Name: f.text}}, nil)
		},
		Survey: func(_ string, done func(ramdisk.Survey, error)) {
			done(ramdisk.Survey{
				Checks: []ramdisk.Check{{Name: f.text, Detail: f.text}}, Databases: append([]string{f.text, "other"}, f.more...),
				InRAM:    []string{"other"},
				Memory:   8 * units.GiB,
				Proposal: ramdisk.Spec{Databases: []string{f.text}, Location: f.text, Roles: []string{f.text}, Size: units.GiB}, SizeReason: f.text,
			}, nil)
		},
		Plan: func(_ scene.Planner, done func(*provision.Plan, error)) {
			if f.refusal != nil {
				done(nil, f.refusal)
				return
			}
			step := provision.Step{Title: f.text, Commands: []string{f.text}, Diff: "+" + f.text}
			done(&provision.Plan{Title: f.text, Steps: []provision.Step{step, step}, Warnings: append(f.warnings, f.text)}, nil)
		},
		Apply: func(_ *provision.Plan, progress func(provision.Progress), done func(error)) func() {
			f.applied++
			progress(provision.Progress{State: provision.Waiting, Detail: f.text})
			return func() { done(context.Canceled) }
		},
	}
}

// replay leaves out what only a live server offers.
func (f *fakeUI) replay() Actions {
	a := f.actions()
	a.Refresh, a.SetInterval, a.TempTables, a.Survey, a.Plan, a.Apply = nil, nil, nil, nil, nil, nil
	a.Replay = &Replay{
		Play: func(bool) {}, Step: func(time.Duration) {}, Jump: func(string) error { return nil }, Finding: func(bool) bool { return true },
		Timeline: func(done func([]Event)) { done([]Event{{At: noon, Text: f.text}}) },
	}
	return a
}

func press(c *Console, keys ...string) string {
	for _, key := range keys {
		c.Press(key)
		c.Render(80, 24) // package ui draws after every key
	}
	return ansi.Strip(c.Render(80, 24))
}

// expect checks that the screen has each text, or lacks it if it starts with "no:".
func expect(t *testing.T, screen string, texts ...string) {
	t.Helper()
	squeezed := strings.Join(strings.Fields(screen), " ")
	for _, text := range texts {
		if absent, ok := strings.CutPrefix(text, "no:"); ok == strings.Contains(squeezed, absent) {
			t.Errorf("expected %q in\n%s", text, screen)
		}
	}
}
