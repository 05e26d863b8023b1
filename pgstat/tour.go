package pgstat

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A tour covers all databases. It keeps the one most in trouble in focus, where it is read as if
// it were watched alone, and pays another a brief visit when there is a reason to.
type tour struct {
	config   Config
	role     string
	schedule *schedule.Schedule
	conns    *serverConns
	sources  *clusterSources
	started  time.Time

	stalls, focusVisits, otherVisits source[struct{}]
	lastRoutineVisit                 time.Time

	mu      sync.Mutex
	byOID   map[uint32]*watchedDatabase
	ranking []rankedDatabase // as in the latest snapshot
	leader  string           // has been far worse than the focus since leading
	leading time.Time
	settled bool // the focus may not move any more
}

// A rankedDatabase is a database's figures in a snapshot, with its readers.
type rankedDatabase struct {
	*Database
	watched *watchedDatabase
	inUse   bool // it has sessions
	trouble float64
}

func (t *tour) plan() {
	t.stalls.Add(t.schedule, cadence{Share: 1}, stallReader{t.conns, &t.sources.sessions, &t.sources.waits}.read)
	if t.config.once {
		return // Take makes the visits itself
	}
	t.focusVisits.Add(t.schedule, cadence{Share: 1}, t.visitFocus) // its readers have their own shares
	t.otherVisits.Add(t.schedule, cadence{Share: 0.15 * percent, Ticks: 2, Delay: cluesDelay}, t.visitAnother)
}

// watched returns the readers of a database, which are new if it is new or has changed. The caller holds mu.
func (t *tour) watched(d database) *watchedDatabase {
	if w := t.byOID[d.OID]; w == nil || w.database != d {
		t.byOID[d.OID] = &watchedDatabase{database: d}
	}
	return t.byOID[d.OID]
}

// follow moves the focus to the worst database, once that has been clearly worse for a while. The caller holds mu.
func (t *tour) follow(ranking []rankedDatabase, now time.Time) {
	const margin, factor, patience = 0.1, 1.5, 5 * time.Second
	if t.ranking = ranking; len(ranking) == 0 {
		return
	}
	worst := ranking[max(0, slices.IndexFunc(ranking, func(r rankedDatabase) bool { return r.watched.whyClosed(t.role) == nil }))]
	i := slices.IndexFunc(ranking, func(r rankedDatabase) bool { return r.Name == t.conns.focused() })
	switch {
	case t.settled, i >= 0 && worst.trouble <= factor*ranking[i].trouble+margin:
		t.leader = ""
	case i < 0, t.config.once, now.Sub(t.started) < patience, t.leader == worst.Name && now.Sub(t.leading) >= patience:
		t.conns.focus.Store(new(worst.Name))
	case t.leader != worst.Name:
		t.leader, t.leading = worst.Name, now
	}
}

func (t *tour) latestRanking() []rankedDatabase {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ranking
}

// workedSince reports whether a database may have been written to since a time.
func (t *tour) workedSince(d *watchedDatabase, since time.Time) bool {
	return t.sources.writes.Latest().Value[d.OID].at.After(since)
}

func (t *tour) visitFocus(ctx context.Context, meter *pace.Meter) (struct{}, error) {
	const quietRest = 30 * time.Second
	facts, err := t.sources.server.Require(ctx)
	if err != nil {
		return struct{}{}, err
	}
	var d *watchedDatabase
	t.mu.Lock()
	for _, listed := range facts.databases {
		if listed.Name == t.conns.focused() {
			d = t.watched(listed)
		}
	}
	t.mu.Unlock()
	if d == nil {
		return struct{}{}, nil
	}
	inUse := slices.ContainsFunc(t.sources.sessions.Fresh().Value.sessions, func(b *backend) bool { return b.database == d.OID })
	last := d.last.Load()
	if inUse || meter.Asked || last == nil || last.at.Sub(t.started) < cluesDelay || time.Since(last.at) > quietRest ||
		t.workedSince(d, last.at.Add(-recentWork)) || d.readers.Load().catalogs.Latest().Problem != "" {
		t.visit(ctx, meter, d, nil, ordinary)
	}
	return struct{}{}, nil
}

// recentWork is how long after its last write a database counts as working.
const recentWork = 10 * time.Second

// visitAnother visits the database that is most overdue.
func (t *tour) visitAnother(ctx context.Context, meter *pace.Meter) (struct{}, error) {
	const betweenRoutineVisits = time.Minute
	var next, routine *watchedDatabase
	var mostOverdue, longestUnseen float64
	for _, r := range t.latestRanking() {
		if r.Name == t.conns.focused() {
			continue
		}
		unseen := time.Hour + time.Since(t.started)
		if last := r.watched.last.Load(); last != nil {
			unseen = time.Since(last.at)
		}
		if rest, hasReason := t.restFor(r); hasReason && unseen >= rest {
			if overdue := unseen.Seconds() / rest.Seconds() * (1 + r.trouble); overdue > mostOverdue {
				next, mostOverdue = r.watched, overdue
			}
		} else if weighted := unseen.Seconds() * r.routineWeight(); unseen >= rest && weighted > longestUnseen {
			routine, longestUnseen = r.watched, weighted
		}
	}
	if next == nil && routine != nil && (meter.Asked || time.Since(t.lastRoutineVisit) >= betweenRoutineVisits) {
		next, t.lastRoutineVisit = routine, time.Now()
	}
	if next != nil {
		t.visit(ctx, meter, next, t.conns.slow, ordinary)
	}
	return struct{}{}, nil
}

func (r rankedDatabase) routineWeight() float64 {
	if r.TempFiles.Value.Total() > 0 {
		return 10
	}
	return 1
}

// restFor returns the time between visits to a database, and whether anything but routine calls for them.
func (t *tour) restFor(r rankedDatabase) (rest time.Duration, hasReason bool) {
	const someChurn, muchGrowth = 20, 4 * units.MiB
	last, clues := r.watched.last.Load(), clue.Open(r.Clues)
	hostBytes, hostKnows := t.sources.catalogFiles.Latest().Value[r.watched.OID]
	working := t.workedSince(r.watched, time.Now().Add(-recentWork))
	if last == nil {
		last = &visit{catalogBytes: freshCatalogs}
	}
	// The slowest readers rest for two minutes, so the first visit after a change may not run them.
	changed := t.workedSince(r.watched, last.at.Add(-2*time.Minute))
	wrong := r.Catalogs.Problem != "" || r.watched.Old || r.Ownership.Value.Leftover.Files > 0 || clues.Orphans.Value.Tables > 0 || wasted(clues) >= muchGrowth
	switch {
	case working && !t.hostKnowsChurn() && r.Churn.At.IsZero() && !last.at.IsZero() && !wrong:
		return 2 * time.Second, true // a rate needs a second reading
	case hostKnows && (hostBytes > last.catalogBytes+muchGrowth || !last.at.IsZero() && hostBytes < last.catalogBytes-muchGrowth),
		r.churn() >= someChurn, working && !t.hostKnowsChurn():
		return locksEvery, true
	case wrong && changed:
		return 30 * time.Second, true
	case wrong, !hostKnows && (changed || last.at.IsZero()), len(worthMeasuring(r.Catalogs.Value)) > 0 && !clues.Bloat.Known:
		return 2 * time.Minute, true
	case changed || r.inUse:
		return 5 * time.Minute, false
	}
	return time.Hour, false
}

func (t *tour) hostKnowsChurn() bool { return t.sources.fileChurn.Latest().Problem == "" }
