// Package vacuum keeps the system catalogs small under churn, by vacuuming them long before autovacuum would.
//
// It takes no lock that blocks a statement of the application. It holds no
// connection between two passes, and stops a pass that anybody waits for.
package vacuum

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/job"
	"github.com/pgtempest/pgtempest/pgstat"
)

const (
	// CoreShare is the most that its passes use of one core, on average and for all databases together.
	CoreShare = 0.05

	betweenPasses = 2 * time.Second
	// leastDeadRows makes a catalog worth a pass, and leastRelations is the churn that leaves that many in some catalog.
	leastDeadRows, leastRelations = 1000, 250
)

// A Vacuumer is the job that works on the databases which the readings show to be in need.
type Vacuumer struct {
	env  job.Env
	wake chan struct{}

	mu        sync.Mutex
	databases map[string]*need
	noted     time.Time
	passes    int64

	runs map[string]*run // only Run uses these
}

// A need is what the snapshots have shown of a database since its last pass.
type need struct {
	relations float64 // dropped or truncated
	deadRows  bool    // a catalog has many, perhaps from ANALYZE or temp functions, which make no file
	notBefore time.Time
}

// New returns a vacuumer.
func New(env job.Env) *Vacuumer {
	return &Vacuumer{env: env, wake: make(chan struct{}, 1), databases: map[string]*need{}, runs: map[string]*run{}}
}

// Note finds the databases in need, and adds the number of vacuums so far.
func (v *Vacuumer) Note(reading *metrics.Reading) {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := reading.Snapshot
	reading.Vacuums = new(v.passes)
	elapsed := min(s.TakenAt.Sub(v.noted), time.Minute).Seconds()
	if v.noted.IsZero() {
		elapsed = 0
	}
	v.noted = s.TakenAt
	if !s.Server.Known() || s.Server.Value.InRecovery {
		clear(v.databases)
		return
	}
	for d := range s.Watched() {
		n := v.databases[d.Name]
		if n == nil {
			n = &need{}
			v.databases[d.Name] = n
		}
		if churn := d.Churn.Value; d.Churn.Known() {
			n.relations += elapsed * (churn.Dropped + churn.Truncated - churn.Emptied)
		}
		manyDead := slices.ContainsFunc(d.Catalogs.Value, func(c pgstat.Catalog) bool {
			return c.DeadRows >= leastDeadRows && c.Counted.After(n.notBefore)
		})
		bloated := slices.ContainsFunc(reading.Findings, func(f diagnose.Finding) bool {
			return f.ID == diagnose.CatalogBloat && f.Database == d.Name
		})
		n.deadRows = manyDead || bloated && s.TakenAt.Sub(n.notBefore) > time.Minute
	}
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

// next returns the database that has waited longest for a pass.
func (v *Vacuumer) next() (database string, relations float64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	longest := time.Now()
	for name, n := range v.databases {
		if (n.relations >= leastRelations || n.deadRows) && n.notBefore.Before(longest) {
			database, relations, longest = name, n.relations, n.notBefore
		}
	}
	return database, relations
}

func (v *Vacuumer) passed(database string, result outcome, rest time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if n := v.databases[database]; n != nil {
		*n = need{notBefore: time.Now().Add(rest)}
	}
	if result.catalogs != nil {
		v.passes++
	}
}

// Run vacuums until ctx ends, which also stops a pass that is under way.
func (v *Vacuumer) Run(ctx context.Context) {
	defer v.summarise(0)
	for ctx.Err() == nil {
		v.summarise(summaryEvery)
		database, relations := v.next()
		if database == "" {
			select {
			case <-v.wake:
			case <-ctx.Done():
			}
			continue
		}
		r := v.runs[database]
		if r == nil {
			r = &run{Env: v.env, database: database}
			v.runs[database] = r
		}
		result, err := r.pass(ctx, relations)
		if ctx.Err() != nil {
			return
		}
		v.passed(database, result, r.report(result, err))
		select {
		case <-time.After(time.Duration(float64(result.cost) * (1/CoreShare - 1))):
		case <-ctx.Done():
		}
	}
}

func (v *Vacuumer) summarise(ifOlder time.Duration) {
	for _, database := range slices.Sorted(maps.Keys(v.runs)) {
		r := v.runs[database]
		if r.passes > 0 && time.Since(r.since) >= ifOlder {
			r.journal(state.Done, fmt.Sprintf("Vacuumed the catalogs of database %s %s", database, r.takeSummary()))
		}
	}
}
