package report

import (
	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/pgstat"
)

// withStalls puts a critical finding in front for each locked catalog. No rule gives one, but a reader must not miss it.
func withStalls(s *pgstat.Snapshot, findings []diagnose.Finding) []diagnose.Finding {
	var stalls []diagnose.Finding
	for d := range s.Watched() {
		if d.CatalogLock == nil {
			continue
		}
		stalls = append(stalls, diagnose.Finding{
			ID: "a locked catalog", Database: d.Name, Severity: diagnose.Critical,
			Summary: "The database is stalled: " + diagnose.ExplainLock(s, d),
			Cost:    "Nobody can work in that database, or connect to it.",
			Remedy:  advice.Remedy{advice.Text(diagnose.LockAdvice(s, d))},
			Risk:    "A session that is ended loses its open transaction and its temp tables.",
		})
	}
	if stalls == nil {
		return findings
	}
	return append(stalls, findings...)
}
