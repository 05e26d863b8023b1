package vacuum

import (
	"errors"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

// summaryEvery keeps the journal short: there can be a pass every few seconds.
const summaryEvery = time.Hour

// A run is the work on one database.
type run struct {
	job.Env
	database string
	port     uint16
	dataDir  string // known once it has been entered

	horizon    string  // that held back the last pass, if any did
	unvacuumed float64 // relations dropped or truncated since then
	announced  bool
	heldSince  time.Time
	said       string // the last trouble that was reported

	// These are since the last summary.
	since  time.Time
	passes int64
	cost   time.Duration
}

// announce journals the first pass before it begins.
func (r *run) announce(statements []string) {
	if !r.announced {
		r.announced = true
		event := r.event(state.Done, "Began to vacuum the catalogs of database "+r.database+" whenever churn fills them")
		event.Commands, event.Change = statements, &state.Change{Name: state.ChangeVacuuming, Database: r.database, Lasts: true}
		r.Journal(event, "")
	}
}

func (r *run) event(outcome state.Outcome, title string) state.Event {
	return state.Event{DataDir: r.dataDir, Port: r.port, Database: r.database, Step: "vacuum", Outcome: outcome, Title: title}
}

func (r *run) journal(outcome state.Outcome, title string) { r.Journal(r.event(outcome, title), "") }

// report tells what is new about a pass, and returns how long the database should rest.
func (r *run) report(result outcome, err error) (rest time.Duration) {
	const afterTrouble, worthSaying = 30 * time.Second, 10 * time.Second
	say := func(outcome state.Outcome, line string) {
		if line != r.said {
			r.said = line
			r.journal(outcome, line)
		}
	}
	_, locked := errors.AsType[*connect.CatalogLockError](err)
	locked = locked || connect.HasCode(err, connect.LockNotAvailable)
	if result.holder == nil && !locked {
		r.heldSince = time.Time{}
	} else if r.heldSince.IsZero() {
		r.heldSince = time.Now()
	}
	switch {
	case locked && time.Since(r.heldSince) < worthSaying:
		// Autovacuum locks a catalog for a moment to truncate it. After a long rest the catalogs would stay larger for good.
	case errors.Is(err, errGaveWay), errors.Is(err, connect.ErrBeingChanged):
		say(state.Done, fmt.Sprintf("Stopped a vacuum in database %s, because %v", r.database, errGaveWay))
		return afterTrouble
	case err != nil:
		say(state.Failed, fmt.Sprintf("Cannot vacuum the catalogs of database %s: %v", r.database, err))
		return afterTrouble
	case result.holder != nil && max(time.Since(r.heldSince), result.holder.Held) >= worthSaying:
		holder := diagnose.HolderName(*result.holder)
		say(state.Done, fmt.Sprintf("Vacuum rests in database %s: it is held back by %s", r.database, holder))
	case result.catalogs != nil:
		if r.passes == 0 {
			r.since = time.Now()
		}
		r.passes, r.cost = r.passes+1, r.cost+result.cost
		if r.said != "" {
			r.said = ""
			r.journal(state.Done, "Vacuum goes on in database "+r.database)
		}
	}
	return betweenPasses
}

func (r *run) takeSummary() string {
	times, span := units.Plural(r.passes, "time"), units.Duration(time.Since(r.since))
	summary := fmt.Sprintf("%s in %s, with %.1f s of CPU", times, span, r.cost.Seconds())
	r.passes, r.cost = 0, 0
	return summary
}
