// Package report writes what happened on a server, for somebody who was not there and has never heard of pgtempest.
//
// A [Period] takes snapshots and findings. It becomes a [Document], which is written as text, HTML or JSON.
// It sees only the shapes of statements, so it holds no literal.
package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Period sums up the snapshots of a range of time.
type Period struct {
	from, to time.Time
	only     string // the one database that the report is about, if any
	live     bool   // it ends now

	last     pgstat.Snapshot
	recorded time.Duration
	events   []Event
	troubles []*trouble
	columns  [][][]float64 // by chart, column and band

	seconds, serverTime     float64 // the weights of all snapshots, and the whole server's time in them
	byCause                 [bands]float64
	databases, work, spills tally
}

// A source is a row of a table. What does not tell the rows apart is empty.
type source struct {
	database string
	pgstat.Client
	statement string
}

// A tally is how much of a rate each source had.
type tally map[source]*amount

type amount struct{ sum, highest float64 }

func (t tally) add(from source, rate, seconds float64) {
	const most = 10_000 // some applications have a new name for each connection
	if t[from] == nil && len(t) < most {
		t[from] = &amount{}
	}
	if a := t[from]; a != nil {
		a.sum, a.highest = a.sum+rate*seconds, max(a.highest, rate)
	}
}

// largest are the first few sources.
func (t tally) largest() []source {
	return head(slices.SortedFunc(maps.Keys(t), func(a, b source) int {
		return cmp.Or(cmp.Compare(t[b].sum, t[a].sum), cmp.Compare(a.database, b.database), cmp.Compare(a.statement, b.statement))
	}), mostRows)
}

func head[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// NewPeriod returns an empty period. If only names a database, the others are left out: they may be another vendor's.
func NewPeriod(from, to time.Time, only string) *Period {
	p := &Period{from: from, to: to, only: only, databases: tally{}, work: tally{}, spills: tally{}}
	for range charts {
		// At least two seconds to a column, so that none is empty only because samples are not exactly a second apart.
		p.columns = append(p.columns, make([][]float64, max(1, min(240, to.Sub(from)/(2*time.Second)))))
	}
	return p
}

// longestGap still counts as recorded, and a finding that is back within it has not ended.
const longestGap = 75 * time.Second

// Add takes the snapshots in order of time.
func (p *Period) Add(s *pgstat.Snapshot, findings []diagnose.Finding) {
	gap := s.TakenAt.Sub(cmp.Or(p.last.TakenAt, p.from))
	switch {
	case p.last.TakenAt.IsZero():
		p.last = *s
	case gap <= longestGap:
		p.recorded += gap
	default:
		p.events = append(p.events, Event{At: p.last.TakenAt, Text: "Nothing was recorded for " + units.Duration(gap) + "."})
	}
	seconds := max(min(gap, time.Minute).Seconds(), 0.1) // its rates cover a minute at most
	spent := seconds * serverTime(s)
	p.seconds, p.serverTime = p.seconds+seconds, p.serverTime+spent
	if p.only != "" {
		s = p.filter(*s)
	}
	for _, f := range withStalls(s, findings) {
		if p.covers(f.Database) {
			p.noteFinding(s.TakenAt, f, spent)
		}
	}
	p.noteChanges(s)
	p.noteCharts(s)
	p.noteSources(s, seconds)

	server, disks := p.last.Server, p.last.RAMDisks
	p.last = *s
	if !s.Server.Known() { // a change is told against the last that was known
		p.last.Server.Value = server.Value
	}
	if !s.RAMDisks.Known() {
		p.last.RAMDisks = disks
	}
}

// serverTime goes by the databases too, since a recording has only the largest parts of the work.
func serverTime(s *pgstat.Snapshot) (sessions float64) {
	for i := range s.Databases.Value {
		sessions += s.Databases.Value[i].Busy.OrZero()
	}
	return max(sessions, s.ServerTime.OrZero().Sessions())
}

func (p *Period) covers(database string) bool {
	return p.only == "" || database == "" || database == p.only
}

// filter leaves what a report about one database counts.
func (p *Period) filter(s pgstat.Snapshot) *pgstat.Snapshot {
	d := s.Database(p.only)
	s.Only, s.Focus, s.TempFiles, s.TempBytes, s.Databases.Value = d.Name, d.Name, d.TempFiles, d.TempBytes, []pgstat.Database{*d}
	s.ServerTime.Value, s.Spilling.Value = s.ServerTime.Value.In(d.Name), s.Spilling.Value.In(d.Name)
	s.RAMDisks.Value = slices.DeleteFunc(slices.Clone(s.RAMDisks.Value), func(d pgstat.RAMDisk) bool { return !p.covers(d.Database) })
	return &s
}

func (p *Period) noteSources(s *pgstat.Snapshot, seconds float64) {
	for band, sessions := range timeByCause(s) {
		p.byCause[band] += sessions * seconds
	}
	for i := range s.Databases.Value {
		if d := &s.Databases.Value[i]; d.Busy.Known() {
			p.databases.add(source{database: d.Name}, d.Busy.Value, seconds)
		}
	}
	for _, w := range s.ServerTime.OrZero() {
		p.work.add(source{w.Database, w.Client, cmp.Or(w.Statement, w.Kind)}, w.Sessions, seconds)
	}
	for _, one := range s.Spilling.OrZero().Spillers {
		statement := cmp.Or(one.Statement, one.Kind)
		if one.Slot != "" {
			statement = "logical decoding for slot " + one.Slot
		}
		p.spills.add(source{one.Database, one.Client, statement}, one.BytesPerSecond, seconds)
	}
}
