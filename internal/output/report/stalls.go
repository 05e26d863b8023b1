package report

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/pgstat"
)

// withStalls puts a critical finding in front for each locked catalog. No rule gives one, but a reader must not miss it.
func withStalls(s *pgstat.Snapshot, findings []diagnose.Finding) []diagnose.Finding {
	var stalls []diagnose.Finding
	note := func(database, lock string) {
		if lock == "" || slices.ContainsFunc(stalls, func(f diagnose.Finding) bool { return f.Database == database }) {
			return
		}
		about := diagnose.About(*s, database)
		stalls = append(stalls, diagnose.Finding{
			ID: "a locked catalog", Database: database, Severity: diagnose.Critical,
			Summary: "The database is stalled: " + diagnose.ExplainLock(about),
			Cost:    "Nobody can work in that database, or connect to it.",
			Remedy:  advice.Remedy{advice.Text(diagnose.LockAdvice(about))},
			Risk:    "A session that is ended loses its open transaction and its temp tables.",
		})
	}
	note(s.Database, s.CatalogLock)
	for i := 0; s.AllDatabases && i < len(s.Databases.Value); i++ {
		note(s.Databases.Value[i].Name, s.Databases.Value[i].CatalogLock)
	}
	if stalls == nil {
		return findings
	}
	return append(stalls, findings...)
}
