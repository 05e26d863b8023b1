// Package report writes what happened on a server, for somebody who was not there and has never heard of pgtempest.
//
// A [Period] takes snapshots and findings. It becomes a [Document], which is written as text or as HTML.
// Statements come only from findings, so they have no literals.
package report

import (
	"math"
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

	first, last  pgstat.Snapshot
	recorded     time.Duration
	events       []Event
	troubles     []*trouble
	bySubject    map[[2]string]*trouble
	peaks        [][]float64 // for each of the charts, by column
	databases    map[string]*database
	applications map[applicationKey]*application
	sessionsAt   time.Time
}

// database and application hold peaks, and -1 for what was never known.
type database struct {
	name                          string
	files, bytes, churn, catalogs float64
}

type applicationKey struct{ name, role, database string }

type application struct {
	applicationKey
	sessions, bytes, churn float64
}

// NewPeriod returns an empty period. If only names a database, the others are left out: they may be another vendor's.
func NewPeriod(from, to time.Time, only string) *Period {
	p := &Period{
		from: from, to: to, only: only,
		bySubject: map[[2]string]*trouble{}, databases: map[string]*database{}, applications: map[applicationKey]*application{},
	}
	for range charts {
		p.peaks = append(p.peaks, slices.Repeat([]float64{math.NaN()}, p.columns()))
	}
	return p
}

// columns are at least two seconds wide, so that none is empty only because samples are not exactly a second apart.
func (p *Period) columns() int { return max(1, min(240, int(p.to.Sub(p.from)/(2*time.Second)))) }

// longestGap still counts as recorded, and a finding that is back within it has not ended.
const longestGap = 75 * time.Second

// Add takes the snapshots in order of time.
func (p *Period) Add(s *pgstat.Snapshot, findings []diagnose.Finding) {
	if p.only != "" {
		s = p.filter(*s)
	}
	if p.first.TakenAt.IsZero() {
		p.first, p.last = *s, *s
	}
	if gap := s.TakenAt.Sub(p.last.TakenAt); gap <= longestGap {
		p.recorded += gap
	} else {
		p.events = append(p.events, Event{At: p.last.TakenAt, Text: "Nothing was recorded for " + units.Duration(gap) + "."})
	}
	p.noteChanges(s)
	findings = withStalls(s, findings)
	for i := range findings {
		if p.covers(findings[i].Database) {
			p.noteFinding(s.TakenAt, &findings[i])
		}
	}
	column := int(float64(p.columns()) * s.TakenAt.Sub(p.from).Seconds() / max(p.to.Sub(p.from).Seconds(), 1))
	for i, c := range charts {
		peak := &p.peaks[i][max(0, min(column, p.columns()-1))]
		*peak = higher(*peak, c.of(s))
	}
	p.noteDatabases(s)
	if s.Sessions.Known() && s.Sessions.At.Sub(p.sessionsAt).Abs() >= 3*time.Second {
		p.sessionsAt = s.Sessions.At
		p.noteApplications(s.Sessions.Value)
	}
	server, disks := p.last.Server, p.last.RAMDisks
	p.last = *s
	if !s.Server.Known() { // a change is told against the last that was known
		p.last.Server.Value = server.Value
	}
	if !s.RAMDisks.Known() {
		p.last.RAMDisks = disks
	}
}

func (p *Period) covers(database string) bool {
	return p.only == "" || database == "" || database == p.only
}

// filter leaves what a report about one database counts.
func (p *Period) filter(s pgstat.Snapshot) *pgstat.Snapshot {
	d := s.Database(p.only)
	s.Only, s.Focus, s.TempFiles, s.TempBytes, s.Databases.Value = d.Name, d.Name, d.TempFiles, d.TempBytes, []pgstat.Database{*d}
	s.RAMDisks.Value = slices.DeleteFunc(slices.Clone(s.RAMDisks.Value), func(d pgstat.RAMDisk) bool { return !p.covers(d.Database) })
	return &s
}

func (p *Period) noteDatabases(s *pgstat.Snapshot) {
	raise := func(peak *float64, known bool, value float64) {
		if known {
			*peak = max(*peak, value)
		}
	}
	for i := range s.Databases.Value {
		d := &s.Databases.Value[i]
		peak := p.databases[d.Name]
		if peak == nil {
			peak = &database{d.Name, -1, -1, -1, -1}
			p.databases[d.Name] = peak
		}
		raise(&peak.files, d.TempFiles.Known(), float64(d.TempFiles.Value.Total()))
		raise(&peak.bytes, d.TempBytes.Known(), float64(d.TempBytes.Value.Total()))
		raise(&peak.churn, d.Churn.Known(), d.Churn.Value.PerSecond())
		raise(&peak.catalogs, d.CatalogBytes.Known(), float64(d.CatalogBytes.Value))
	}
}

func (p *Period) noteApplications(sessions []pgstat.Session) {
	const most = 10_000 // some applications have a new name for each connection
	now := map[applicationKey]application{}
	for i := range sessions {
		s := &sessions[i]
		if p.covers(s.Database) && (s.TempFiles.Total() > 0 || s.Churn.PerSecond() > 0) {
			key := applicationKey{s.Application, s.User, s.Database}
			a := now[key]
			churn := max(a.churn, 0) + s.Churn.PerSecond()
			if !s.ChurnKnown && churn == 0 {
				churn = -1
			}
			now[key] = application{key, a.sessions + 1, a.bytes + float64(s.TempBytes.Total()), churn}
		}
	}
	for key, a := range now {
		if peak := p.applications[key]; peak != nil {
			peak.sessions, peak.bytes, peak.churn = max(peak.sessions, a.sessions), max(peak.bytes, a.bytes), max(peak.churn, a.churn)
		} else if len(p.applications) < most {
			p.applications[key] = &a
		}
	}
}
