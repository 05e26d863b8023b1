package visit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/servertime"
)

// A Visitor completes the snapshots with what is read inside the databases.
type Visitor struct {
	set      *collect.Set
	effort   pgstat.Effort
	rounds   *schedule.Source[struct{}]
	accounts []*schedule.Account // of each reading, shared by all databases
	// dialAs is the name of the only database, as the operator gave it. A pooler may have its own name for one.
	dialAs string

	lastRoutine time.Time

	mu        sync.Mutex
	only      string
	focus     focus
	causes    servertime.Explainer
	databases map[collect.ListedDatabase]*visited // one that is changed starts anew
	ranking   []*candidate                        // those that pass the filter, as in the latest snapshot
}

type visited struct {
	*database
	last lastVisit
}

// Start adds the visits to a set's schedule. If only is not empty, no other database is entered.
func Start(set *collect.Set, only string, effort pgstat.Effort) *Visitor {
	v := &Visitor{set: set, effort: effort, only: only, dialAs: only, databases: map[collect.ListedDatabase]*visited{}}
	v.focus.name = cmp.Or(only, set.Address.Database)
	for range starters {
		v.accounts = append(v.accounts, set.NewAccount())
	}
	v.rounds = schedule.NewSource(
		set.Schedule,
		schedule.Tick,
		set.NewAccount(),
		func(ctx context.Context, m *schedule.Meter) (struct{}, error) {
			return struct{}{}, v.round(ctx, collect.Run{Set: set, Meter: m})
		},
	)
	set.Add(&v.rounds.Job)
	return v
}

// Assemble fills a snapshot from the latest readings, and ranks its databases. It does no I/O.
func (v *Visitor) Assemble(to *pgstat.Snapshot) {
	a := v.set.Assemble(to)
	v.mu.Lock()
	defer v.mu.Unlock()
	to.Only, to.Focus = v.only, v.focus.name
	ranking := v.candidates(a)
	v.causes.Explain(to, collect.ServerTime.Latest(v.set).Value.Cores, collect.Profile.Latest(v.set))
	slices.SortFunc(ranking, worstFirst)
	to.Databases.Value = make([]pgstat.Database, len(ranking))
	for i, c := range ranking {
		to.Databases.Value[i] = *c.Database
		c.Database = &to.Databases.Value[i]
	}
	slices.SortStableFunc(to.Permanent.Value, func(a, b pgstat.PermanentObject) int { return cmp.Compare(a.Database, b.Database) })

	v.ranking = slices.DeleteFunc(ranking, func(c *candidate) bool { return !to.Watches(c.Name) })
	v.focus.follow(v.ranking, to.TakenAt, v.effort == pgstat.Steady && v.set.Age() >= patience)
	to.Focus = v.focus.name
	const worstFew = 10
	for i, c := range v.ranking {
		c.isFocus, c.lacksPlatform = c.Name == to.Focus, i < worstFew && c.Platform == nil && c.TempFiles.Value.Total() > 0
	}
}

// candidates publishes the readings of each database, and leaves out those that are of no interest.
func (v *Visitor) candidates(a *collect.Assembly) []*candidate {
	writes, onHost := collect.Writes.Latest(v.set), collect.CatalogFiles.Latest(v.set)
	old, noFileEvents := collect.OldDatabases.Latest(v.set).Value, collect.FileChurn.Latest(v.set).Missing != nil
	inUse := map[uint32]bool{}
	for _, b := range a.List.Sessions {
		inUse[b.DatabaseOID] = true
	}
	all, kept := make([]*candidate, 0, len(a.Facts.Databases)), map[collect.ListedDatabase]*visited{}
	for listed, d := range a.EachDatabase() {
		c := &candidate{
			Database: d, listed: *listed, worked: writes.Value[listed.OID].At, hostKnowsChurn: !noFileEvents,
			inUse: inUse[listed.OID], old: slices.Contains(old, listed.OID), closed: whyClosed(*listed, "") != nil,
		}
		if noFileEvents {
			d.Churn = pgstat.Reading[pgstat.Churn]{} // only a visit can tell
		}
		if its := v.databases[*listed]; its != nil {
			kept[*listed], c.last = its, its.last
			for _, publish := range publishers {
				publish(a, its.database, d)
			}
		}
		if noFileEvents {
			d.Churn = churnBetweenVisits(d.Churn, pgstat.Derive(writes, writes.Value[listed.OID]), a.TakenAt)
		}
		sizes, measured := onHost.Value.ByDatabase[listed.OID]
		c.hostKnowsSizes, c.hostBytes = measured, sizes.Bytes
		if measured {
			addHostSizes(d, pgstat.Derive(onHost, sizes))
		}
		c.trouble = trouble(d)
		if hasNearRisk(a.Snapshot, d) {
			c.trouble += nearRisk
		}
		named := listed.Name == cmp.Or(v.only, v.set.Address.Database) || listed.Name == v.focus.pinned
		unused := listed.Builtin && !c.inUse && d.TempFiles.Value.Total() == 0 && !named
		if !unused && !c.last.gone {
			all = append(all, c)
		}
	}
	v.databases = kept
	return all
}

// Pin keeps the focus on a database. An empty name lets it follow the worst again.
func (v *Visitor) Pin(database string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.focus.pinned = database
}

// OwesReading reports whether the latest snapshot lacks a visit that can still be made.
func (v *Visitor) OwesReading(needsRates bool) bool {
	owes := func(c *candidate) bool { return c.owesReading(time.Now(), v.effort, needsRates) }
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.rounds.Latest().Missing == nil && slices.ContainsFunc(v.ranking, owes)
}

// latestRanking returns copies, with the visits that have been made since the snapshot.
func (v *Visitor) latestRanking() []*candidate {
	v.mu.Lock()
	defer v.mu.Unlock()
	ranking := make([]*candidate, len(v.ranking))
	for i, c := range v.ranking {
		ranking[i] = new(*c)
		if its := v.databases[c.listed]; its != nil {
			ranking[i].last = its.last
		}
	}
	return ranking
}
