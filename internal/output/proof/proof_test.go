package proof

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A load is so many cycles a second. A cycle is a transaction, and its times are in milliseconds.
type load struct {
	rate, user, kernel, rows, waits float64
	oldPool                         bool
}

var usual = load{rate: 200, user: 1.2, kernel: 0.8, rows: 100}

// A rig feeds a ledger with the snapshots of database erp.
type rig struct {
	Ledger
	meter  Meter
	totals pgstat.Totals
	events []state.Event
}

var began = time.Unix(1e9, 0)

func newRig() *rig { return &rig{totals: pgstat.Totals{Since: began, At: began}} }

func (r *rig) work(seconds int, l load) *rig {
	for range seconds {
		now := r.totals.At.Add(time.Second)
		jitter := 1 + 0.02*math.Sin(float64(now.Unix()))
		cycle := pgstat.TimeUsed{CPU: (l.user + l.kernel) * jitter, User: l.user * jitter, Kernel: l.kernel, Waited: l.waits}
		r.totals.At, r.totals.Time = now, r.totals.Time.Plus(l.rate/1000, cycle)
		r.totals.Done = r.totals.Done.Plus(l.rate, pgstat.WorkDone{Transactions: 1, RowsWritten: l.rows})
		session := pgstat.Session{Database: "erp", User: "app", Started: now, CPU: pgstat.Rate{PerSecond: l.rate * cycle.CPU / 1000}}
		if l.oldPool {
			session.Started, session.TempFiles.OnDisk = began, 4
		}
		s := pgstat.Snapshot{TakenAt: now}
		s.Sessions, s.RAMDisks = known([]pgstat.Session{session}), known([]pgstat.RAMDisk{{Database: "erp"}})
		s.Databases = known([]pgstat.Database{{Name: "erp", Totals: known(r.totals)}})
		r.meter.Add(&s, &r.Ledger)
	}
	return r
}

func known[T any](value T) pgstat.Reading[T] { return pgstat.Reading[T]{Value: value, At: began} }

func (r *rig) mark(change Change, undone bool) *rig {
	c := state.Change{Name: string(change), Database: "erp", Roles: []string{"app"}, Lasts: change == RAMDisk, Undone: undone}
	r.events = append(r.events, state.Event{At: r.totals.At, Change: &c})
	r.Follow(r.events)
	return r
}

func (r *rig) do(change Change) *rig   { return r.mark(change, false) }
func (r *rig) undo(change Change) *rig { return r.mark(change, true) }

func TestOnlyWhatALoadCannotFakeIsAVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		change Change
		after  load
		want   Verdict
		says   string
	}{
		"less time in the kernel":      {RAMDisk, load{200, 1.2, 0.4, 100, 0, false}, Gain, "from 40% to 25%"},
		"the same, with more demand":   {RAMDisk, load{800, 0.9, 0.3, 100, 0, false}, Gain, "4 times"},
		"more time in the kernel":      {RAMDisk, load{200, 1.2, 1.4, 100, 0, false}, Worse, "+30%"},
		"nothing":                      {RAMDisk, usual, NoChange, "+0%"},
		"less demand":                  {RAMDisk, load{50, 1.2, 0.8, 100, 0, false}, NoChange, "0.25 times"},
		"more demand, and warm caches": {TempBuffers, load{800, 0.9, 0.6, 100, 0, false}, CannotTell, "4 times"},
		"a busy neighbour":             {WorkMem, load{200, 1.8, 1.2, 100, 0, false}, CannotTell, "too wide"},
		"larger tables":                {RAMDisk, load{200, 3, 0.8, 1000, 0, false}, CannotTell, "mix"},
		"smaller tables":               {WorkMem, load{200, 0.7, 0.8, 10, 0, false}, CannotTell, "mix"},
		"work that nothing counts":     {RAMDisk, load{200, 3, 0.8, 100, 0, false}, CannotTell, "too wide"},
		"slower in memory":             {WorkMem, load{200, 2.4, 0.2, 100, 0, false}, Worse, "+30%"},
		"smaller catalogs":             {Vacuuming, load{200, 0.8, 0.8, 100, 0, false}, Gain, "-20%"},
		"only the waits":               {RAMDisk, load{200, 1.2, 0.8, 100, 2, false}, CannotTell, "from 0% to 50%"},
		"tables that have not moved":   {RAMDisk, load{200, 1.2, 0.4, 100, 0, true}, CannotTell, "still have their temp tables on disk"},
		"sessions with the old value":  {WorkMem, load{200, 1.2, 0.4, 100, 0, true}, CannotTell, "connected before"},
		"no work":                      {RAMDisk, load{}, CannotTell, "after the change"},
	} {
		row := newRig().work(60, usual).do(c.change).work(60, c.after).Rows()[0]
		if row.Verdict != c.want || !strings.Contains(strings.ReplaceAll(row.Reason, "-0%", "+0%"), c.says) {
			t.Errorf("%s: want %s and %q, got %+v", name, c.want, c.says, row)
		}
		truth := (c.after.user + c.after.kernel) / (usual.user + usual.kernel)
		if row.Measured() && (row.Low > min(truth, row.Ratio) || row.High < max(truth, row.Ratio)) {
			t.Errorf("%s: the range of %+v does not hold %.2f", name, row, truth)
		}
		if (row.WayBack() != "") != (c.want == Worse) {
			t.Errorf("%s: the way back is %q", name, row.WayBack())
		}
	}
}

func TestBeforeIsFrozenAndTheResultOutlivesAnUndo(t *testing.T) {
	inRAM := load{rate: 200, user: 1.2, kernel: 0.4, rows: 100}
	r := newRig().work(4000, usual).do(RAMDisk)
	frozen := r.Trials[0].Before
	r.work(60, inRAM).do(RAMDisk).work(60, inRAM).undo(RAMDisk) // a second mount is a repair
	result := r.Rows()
	r.work(600, usual).Merge(r.Clone())
	if !reflect.DeepEqual(r.Trials[0].Before, frozen) || len(frozen) > mostSpans || frozen.sum().Seconds > mostSeconds {
		t.Errorf("before was %v, and is %v", frozen, r.Trials[0].Before)
	}
	if len(result) != 1 || result[0].Verdict != Gain || result[0].Undone.IsZero() || !reflect.DeepEqual(r.Rows(), result) {
		t.Errorf("at the undo %+v, and later %+v", result, r.Rows())
	}
	if again := r.do(RAMDisk).work(60, inRAM).Rows(); len(again) != 2 || again[1].Verdict != Gain {
		t.Errorf("a second setup gives %+v", again)
	}
}

func TestAChangeGetsNoCreditForTheOneBefore(t *testing.T) {
	inRAM, oldPool := load{rate: 200, user: 1.2, kernel: 0.4, rows: 100}, usual
	oldPool.oldPool = true
	rows := newRig().work(60, usual).do(RAMDisk).work(60, oldPool).work(60, inRAM).do(WorkMem).work(60, inRAM).Rows()
	if rows[0].Verdict != Gain || rows[1].Verdict != NoChange {
		t.Errorf("one after the other: %+v", rows)
	}
	rows = newRig().work(60, usual).do(RAMDisk).work(60, oldPool).do(WorkMem).work(60, inRAM).Rows()
	if rows[0].Measured() || rows[1].Measured() || !strings.Contains(rows[1].Reason, "cannot be told apart") {
		t.Errorf("both at one reconnection: %+v", rows)
	}
}

func TestTwoProgramsCountNoSecondTwice(t *testing.T) {
	first, second := newRig().work(40, usual), newRig().work(20, load{}).work(41, usual)
	first.Merge(second.Ledger)
	if seconds := first.Recent["erp"].sum().Seconds; seconds < 50 || seconds > 61 {
		t.Errorf("61 s were counted as %.0f", seconds)
	}
}

func TestTheLastProfileOnDiskIsNeverForgotten(t *testing.T) {
	var l Ledger
	for i := range 50 {
		l.Merge(Ledger{Profiles: []Profile{{At: time.Unix(int64(i), 0), InRAM: i > 1, FileSystem: 1 / float64(i+1)}}})
	}
	if got := l.FileSystemShare(); len(l.Profiles) > 20 || !strings.Contains(got, "50.0% with no RAM disk, and 2.0% with one") {
		t.Errorf("%d profiles give %q", len(l.Profiles), got)
	}
}
