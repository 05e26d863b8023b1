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

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/pgstat"
)

const (
	// CoreShare is the most that its passes use of one core, on average and for all databases together.
	CoreShare = 0.05

	betweenPasses = 2 * time.Second
	// leastDeadRows makes a catalog worth a pass, and leastRelations is the churn that leaves that many in some catalog.
	leastDeadRows, leastRelations = 1000, 250
)

// Config says where the server is, and where to report.
type Config struct {
	ConnString string
	StateDir   state.Dir
	Log        func(string)
}

// A Vacuumer works in the background, on the databases that the snapshots show to be in need.
type Vacuumer struct {
	Config
	wake chan struct{}
	stop func()
	done chan struct{}

	mu        sync.Mutex
	databases map[string]*need
	noted     time.Time
	passes    int64

	runs map[string]*run // only the background uses these
}

// A need is what the snapshots have shown of a database since its last pass.
type need struct {
	relations float64 // dropped or truncated
	deadRows  bool    // a catalog has many, perhaps from ANALYZE or temp functions, which make no file
	notBefore time.Time
}

// Start starts a vacuumer, which waits for [Vacuumer.Note].
func Start(ctx context.Context, config Config) *Vacuumer {
	ctx, stop := context.WithCancel(ctx)
	v := &Vacuumer{
		Config: config, wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
		databases: map[string]*need{}, runs: map[string]*run{},
	}
	go v.work(ctx)
	return v
}

// Close stops a pass that is under way.
func (v *Vacuumer) Close() {
	v.stop()
	<-v.done
}

// Passes counts the times that it has vacuumed.
func (v *Vacuumer) Passes() int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.passes
}

// Note takes the next snapshot. It never waits for the server.
func (v *Vacuumer) Note(s pgstat.Snapshot, findings []diagnose.Finding) {
	v.mu.Lock()
	defer v.mu.Unlock()
	elapsed := min(s.TakenAt.Sub(v.noted), time.Minute).Seconds()
	if v.noted.IsZero() {
		elapsed = 0
	}
	v.noted = s.TakenAt
	if !s.Server.Known() || s.Server.Value.InRecovery {
		clear(v.databases)
		return
	}
	for _, d := range s.Databases.Value {
		if d.Name == s.Database {
			d.Churn, d.Catalogs = s.Churn, s.Catalogs
		} else if !s.AllDatabases {
			continue
		}
		n := v.databases[d.Name]
		if n == nil {
			n = &need{}
			v.databases[d.Name] = n
		}
		if churn := d.Churn.Value; d.Churn.Known() {
			n.relations += elapsed * (churn.Dropped + churn.Truncated - churn.Emptied)
		}
		n.deadRows = d.Catalogs.At.After(n.notBefore) && slices.ContainsFunc(d.Catalogs.Value, func(c pgstat.Catalog) bool { return c.DeadRows >= leastDeadRows }) ||
			s.TakenAt.Sub(n.notBefore) > time.Minute && slices.ContainsFunc(findings, func(f diagnose.Finding) bool {
				return f.ID == diagnose.CatalogBloat && f.Database == d.Name
			})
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

func (v *Vacuumer) work(ctx context.Context) {
	defer crash.Guard()
	defer close(v.done)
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
			r = &run{Config: v.Config, database: database}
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
		if r := v.runs[database]; r.passes > 0 && time.Since(r.since) >= ifOlder {
			r.journal(state.Done, fmt.Sprintf("Vacuumed the catalogs of database %s %s", database, r.takeSummary()))
		}
	}
}
