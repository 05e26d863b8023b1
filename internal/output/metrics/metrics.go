// Package metrics serves the latest snapshot to Prometheus, so a scrape costs
// the server nothing.
//
// Metric names and labels are a contract: add, never change. What is not known
// is left out, never written as zero. No label holds a pid, a role, an
// application's name or a statement.
package metrics

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Reading is all that a scrape is answered from.
type Reading struct {
	Snapshot  pgstat.Snapshot
	Findings  []diagnose.Finding
	Growths   map[string]int64 // of each RAM disk that this watch protects, by its path
	Vacuums   *int64           // nil unless this watch vacuums the catalogs
	Recording bool
}

// A list gives at most this many series of one metric, and keeps the worst.
const (
	mostDisks     = 32
	mostDatabases = 20
	mostFindings  = 50
	mostWaits     = 20
)

// Text writes a reading in Prometheus's text format.
func Text(r Reading) []byte {
	var p page
	s := r.Snapshot
	p.family("up", "Whether the PostgreSQL server answers.").flag(s.Server.Known())
	p.family("snapshot_timestamp_seconds", "When these figures were put together.").count(s.TakenAt.Unix())
	p.family("history_recording", "Whether history is being recorded.").flag(r.Recording)
	if server := s.Server.Value; s.Server.Known() {
		p.family("server_info", "The server's version, and the database whose catalogs and churn are watched.", "version", "database").
			set(1, units.Version(server.VersionNum), s.Focus)
	}
	if r.Vacuums != nil {
		p.family("catalog_vacuums_total", "How often watch has vacuumed the catalogs of a database.").count(*r.Vacuums)
	}
	p.findings(r.Findings)
	p.sections(&s)
	p.figures(&s)
	p.ramDisks(s, r.Growths)
	p.databases(s)
	p.catalogs(s)
	p.sessions(s)
	p.waits(s)
	return p.Bytes()
}

func (p *page) sections(s *pgstat.Snapshot) {
	known := p.family("section_known", "Whether a section could be read. If not, its metrics are left out.", "section")
	for _, section := range figures.Sections {
		known.flag(section.Of(s).Known(), section.Name)
	}
	age := p.family("section_age_seconds", "The time since a section was last read.", "section")
	for _, section := range figures.Sections {
		if at := section.Of(s).At; !at.IsZero() {
			age.set(max(0, s.TakenAt.Sub(at).Round(time.Millisecond).Seconds()), section.Name)
		}
	}
}

func (p *page) figures(s *pgstat.Snapshot) {
	current := &family{}
	for _, f := range figures.All {
		if f.Metric == "" {
			continue
		}
		if current.name != prefix+f.Metric {
			current = p.family(f.Metric, f.Help, f.Label.Name)
		}
		switch value := f.Of(s); {
		case math.IsNaN(value):
		case f.Label.Name == "":
			current.set(value)
		default:
			current.set(value, f.Label.Value)
		}
	}
}

func (p *page) ramDisks(s pgstat.Snapshot, growths map[string]int64) {
	if !s.RAMDisks.Known() {
		return
	}
	disks := diagnose.Disks(&s)
	if len(disks) > mostDisks {
		slices.SortStableFunc(disks, func(a, b diagnose.Disk) int {
			return cmp.Or(cmp.Compare(diagnose.FillSeverity(b.Grown), diagnose.FillSeverity(a.Grown)),
				cmp.Compare(diagnose.Fill(b.Grown), diagnose.Fill(a.Grown)))
		})
	}
	each := func(name, help string, value func(diagnose.Disk) (n int64, known bool)) {
		f := p.family("ram_disk_"+name, help, "database", "path")
		for _, d := range disks[:min(len(disks), mostDisks)] {
			if n, known := value(d); known {
				f.count(n, d.Mounted.Database, d.Mounted.Path)
			}
		}
	}
	limit := func(n int64) (int64, bool) { return n, n > 0 } // zero means that there is none
	each("used_bytes", "What a RAM disk holds.", func(d diagnose.Disk) (int64, bool) { return d.Mounted.UsedBytes, d.Mounted.SizeBytes > 0 })
	each("size_bytes", "A RAM disk's size now.", func(d diagnose.Disk) (int64, bool) { return limit(d.Mounted.SizeBytes) })
	each("limit_bytes", "The most that a RAM disk can hold, once it has grown as far as it can.",
		func(d diagnose.Disk) (int64, bool) { return limit(d.Grown.SizeBytes) })
	each("used_inodes", "The inodes that a RAM disk uses.",
		func(d diagnose.Disk) (int64, bool) { return d.Mounted.InodesUsed, d.Mounted.Inodes > 0 })
	each("size_inodes", "A RAM disk's inodes now.", func(d diagnose.Disk) (int64, bool) { return limit(d.Mounted.Inodes) })
	each("limit_inodes", "The most inodes that a RAM disk can have, once it has grown as far as it can.",
		func(d diagnose.Disk) (int64, bool) { return limit(d.Grown.Inodes) })
	each("set_size_bytes", "The size that a protected RAM disk goes back to.",
		func(d diagnose.Disk) (int64, bool) { return limit(d.Protection.Set.Size) })
	each("ceiling_bytes", "The size that a protected RAM disk may grow to.",
		func(d diagnose.Disk) (int64, bool) { return limit(d.Protection.Ceiling.Size) })
	each("growths_total", "How often a protected RAM disk has been grown.",
		func(d diagnose.Disk) (int64, bool) { n, ok := growths[d.Mounted.Path]; return n, ok })
}

func (p *page) catalogs(s pgstat.Snapshot) {
	if !s.Focused().Catalogs.Known() {
		return
	}
	size := p.family("catalog_bytes", "The size of a catalog of the watched database, with its indexes and TOAST.", "catalog")
	for _, catalog := range s.Focused().Catalogs.Value {
		size.count(catalog.Bytes, catalog.Name)
	}
	dead := p.family("catalog_dead_rows", "The server's estimate of a catalog's dead rows.", "catalog")
	for _, catalog := range s.Focused().Catalogs.Value {
		dead.count(catalog.DeadRows, catalog.Name)
	}
}

func (p *page) sessions(s pgstat.Snapshot) {
	if !s.Sessions.Known() {
		return
	}
	states := []string{"active", "idle", "idle in transaction", "idle in transaction (aborted)", "other"}
	counts := make([]int64, len(states))
	for _, session := range s.Sessions.Value {
		state := slices.Index(states, session.State)
		if state < 0 {
			state = len(states) - 1
		}
		counts[state]++
	}
	sessions := p.family("sessions", "Sessions, by state.", "state")
	for i, state := range states {
		sessions.count(counts[i], state)
	}
}

func (p *page) waits(s pgstat.Snapshot) {
	if !s.Waits.Known() {
		return
	}
	waits := p.family("waiting_sessions", "The average number of sessions in a wait event, or on CPU, over the last minute.", "type", "event")
	var rest float64
	for i, wait := range s.Waits.Value.Average {
		if i < mostWaits {
			waits.set(wait.Sessions, wait.Type, wait.Event)
		} else {
			rest += wait.Sessions
		}
	}
	waits.set(rest, "other", "other")
}
