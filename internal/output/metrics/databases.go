package metrics

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/pgstat"
)

func (p *page) findings(findings []diagnose.Finding) {
	inCluster := p.family("finding", "1 for each finding that pgtempest doctor would report.", "id", "severity")
	for _, f := range distinct(findings, func(f diagnose.Finding) string { return f.ID }) {
		inCluster.set(1, f.ID, f.Severity.String())
	}
	findings = slices.DeleteFunc(distinct(findings, diagnose.Finding.Title), func(f diagnose.Finding) bool { return f.Database == "" })
	inDatabase := p.family("database_finding", "1 for each finding that is about one database.", "database", "id", "severity")
	for _, f := range findings[:min(len(findings), mostFindings)] {
		inDatabase.set(1, f.Database, f.ID, f.Severity.String())
	}
}

func (p *page) databases(s pgstat.Snapshot) {
	if !s.Databases.Known() {
		return
	}
	p.family("databases", "The number of databases. Only the worst have metrics of their own.").count(int64(len(s.Databases.Value)))
	if s.Only == "" {
		var unreadable int64
		for i := range s.Databases.Value {
			if s.Databases.Value[i].Catalogs.Missing != nil {
				unreadable++
			}
		}
		p.family("databases_unreadable", "Databases whose catalogs could not be read at the last try.").count(unreadable)
	}
	databases := distinct(s.Databases.Value, func(d pgstat.Database) string { return d.Name })
	each := func(name, help, label string, write func(*family, *pgstat.Database)) {
		f := p.family("database_"+name, help, "database", label)
		for i := range min(len(databases), mostDatabases) {
			write(f, &databases[i])
		}
	}
	split := func(f *family, database string, s pgstat.Reading[pgstat.Split]) {
		if s.Known() {
			f.count(s.Value.InRAM, database, "ram")
			f.count(s.Value.OnDisk, database, "disk")
		}
	}
	each("temp_table_files", "Files of temp tables in a database.", "place",
		func(f *family, d *pgstat.Database) { split(f, d.Name, d.TempFiles) })
	each("temp_table_bytes", "The size of temp tables in a database.", "place",
		func(f *family, d *pgstat.Database) { split(f, d.Name, d.TempBytes) })
	each("churn_relations_per_second", "Temp relations that are created or truncated in a database.", "", func(f *family, d *pgstat.Database) {
		if d.Churn.Known() {
			f.set(d.Churn.Value.PerSecond(), d.Name)
		}
	})
	mean := func(f *family, database string, r pgstat.Reading[float64]) {
		if r.Known() {
			f.set(r.Value, database)
		}
	}
	each("busy_sessions", "A database's server time in the last minute: sessions that run or wait, plus the CPU of idle ones.", "",
		func(f *family, d *pgstat.Database) { mean(f, d.Name, d.Busy) })
	each("cpu_cores", "The CPU of a database's sessions in the last minute.", "",
		func(f *family, d *pgstat.Database) { mean(f, d.Name, d.CPU) })
	each("catalog_bytes", "The size of a database's catalogs that temp tables bloat.", "", func(f *family, d *pgstat.Database) {
		if d.CatalogBytes.Known() {
			f.count(d.CatalogBytes.Value, d.Name)
		}
	})
	each("spill_bytes_per_second", "What a database spilled in the last minute, a second.", "", func(f *family, d *pgstat.Database) {
		mean(f, d.Name, pgstat.Derive(s.Spilling, s.Spilling.Value.In(d.Name).BytesPerSecond()))
	})
	each("catalog_locked", "1 while a lock on a catalog keeps everybody out of a database.", "", func(f *family, d *pgstat.Database) {
		if d.CatalogLock != nil {
			f.flag(true, d.Name)
		}
	})
}

// distinct keeps the first of the values that would get the same label, since Prometheus refuses a series that stands twice.
func distinct[T any](values []T, label func(T) string) []T {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(values), func(v T) bool {
		key := plain.Line(label(v))
		again := seen[key]
		seen[key] = true
		return again
	})
}
