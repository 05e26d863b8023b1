package scene

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// Actions are what the panes may ask the program to do. An action must return at once.
// The slow ones work in the background, and call back on the goroutine that draws.
type Actions struct {
	Quit     func()
	Copy     func(text string)
	SetMouse func(on bool)

	// Choices names the databases or servers that can be watched, and Switch watches one of them.
	Choices []string
	Switch  func(choice int)
	// Open tells that the operator has opened one database of a cluster, or with an empty name gone back to all.
	Open func(database string)

	// These are nil for a recording.
	Refresh     func()
	SetInterval func(time.Duration)
	Statement   func(session pgstat.Session, done func(string, error))
	TempTables  func(session pgstat.Session, done func([]pgstat.TempTable, error))
	Survey      func(database string, done func(ramdisk.Survey, error))
	// Profile samples the server for a few seconds.
	Profile func(done func(cpuprofile.Profile, error))

	// Proof returns at once what was last read of the stored proof, or nil if that is still to come.
	Proof func() *proof.Ledger
	// ReadPast gives the recorded snapshots of a range to each, on another goroutine, and then calls done.
	ReadPast func(from, to time.Time, each func(pgstat.Snapshot), done func())
	// Report writes a file about a range of time, and gives its full path.
	Report func(file string, from, to time.Time, done func(string, error))

	// These are nil when the console is read-only, too.
	Plan  func(planner func(context.Context, provision.Target) (*provision.Plan, error), done func(*provision.Plan, error))
	Apply func(plan *provision.Plan, progress func(provision.Progress), done func(error)) (stop func())
	// Bench reports how much it has done, from 0 to 1, and what it is doing. Its report is drawn to fit a width.
	Bench func(progress func(share float64, doing string), done func(report func(width int) []string, err error)) (stop func())

	Replay *Replay // nil for a live server
}

// A Planner works out a change, without making it.
type Planner = func(context.Context, provision.Target) (*provision.Plan, error)

// Replay moves through a recording.
type Replay struct {
	Play func(playing bool)
	// Step moves by a length of time, or by one sample if that is longer.
	Step    func(by time.Duration)
	Jump    func(when string) error
	Finding func(forward bool) (found bool)
	// Timeline lists the findings and the changes of the whole recording.
	Timeline func(done func([]Event))
}

// An Event is a moment of a recording that is worth going to.
type Event struct {
	At   time.Time
	Text string
}
