package remedy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
	"github.com/pgtempest/pgtempest/provision"
)

// verifyTime is just long enough for rates. Version 13 does not tell when a wait
// began, so there a session that is still blocked shows only after some seconds.
func verifyTime(requests []request) time.Duration {
	for _, r := range requests {
		if r.finding.ID == diagnose.BlockedSessions && !r.snapshot.Server.Value.TellsWaitStart() {
			return 5 * time.Second
		}
		if r.finding.ID == diagnose.Spilling && r.PID == 0 {
			return min(max(3*r.spillsInterval(), 5*time.Second), 20*time.Second)
		}
	}
	return 1600 * time.Millisecond
}

// verified has a plan look at the server again when it has run. The plan may be nil.
func verified(plan *provision.Plan, requests ...request) *provision.Plan {
	if plan == nil {
		return nil
	}
	plan.Verify = verifier(requests)
	return plan
}

// A check compares one more thing with a later snapshot. It returns a line, and the next step if the promise was not kept.
type check func(after *pgstat.Snapshot) (line, next string)

func verifier(requests []request, checks ...check) func(context.Context) ([]string, error) {
	return func(ctx context.Context) (lines []string, err error) {
		first := requests[0]
		server := first.target.Server
		config := monitor.Config{Server: server, Fstab: first.target.Fstab, StateDir: first.target.StateDir}
		if len(requests) == 1 {
			config.Only = cmp.Or(first.finding.Database, server.Database)
		}
		after, err := monitor.Take(ctx, config, pgstat.Thorough, verifyTime(requests))
		if err != nil {
			return nil, fmt.Errorf("the result could not be measured: %w", err)
		}
		var next string
		for _, r := range requests {
			comparison, unmet := r.compare(after)
			if r.finding.ID == diagnose.Spilling && r.PID == 0 {
				comparison, unmet = r.compareSpills(ctx, diagnose.About(&after, r.finding.Database))
			}
			lines, next = append(lines, comparison...), cmp.Or(next, unmet)
		}
		for _, check := range checks {
			line, unmet := check(&after)
			lines, next = append(lines, line), cmp.Or(next, unmet)
		}
		if next != "" {
			return nil, fmt.Errorf("%w.\n%s\nNext: %s", provision.ErrNotCured, strings.Join(lines, "\n"), strings.TrimSuffix(next, "."))
		}
		return lines, nil
	}
}

// compare returns before and after, and the next step if the promise was not kept.
func (r request) compare(whole pgstat.Snapshot) (lines []string, next string) {
	if r.finding.ID == diagnose.RAMDiskFilling {
		fullest, _ := diagnose.Fullest(r.snapshot.Snapshot)
		whole = withOwnRAMDisk(whole, fullest.Mounted.Database)
	}
	findings, after := diagnose.Findings(whole), diagnose.About(&whole, r.finding.Database)
	find := func(id string) diagnose.Finding {
		i := slices.IndexFunc(findings, func(f diagnose.Finding) bool {
			return f.ID == id && (f.Database == r.finding.Database || f.Database == "" || r.finding.Database == "")
		})
		if i < 0 {
			return diagnose.Finding{}
		}
		return findings[i]
	}
	still, unchecked := find(r.finding.ID), diagnose.Unchecked(whole)[r.finding.ID]
	now := cmp.Or(still.Summary, r.finding.ID+" is gone")
	switch {
	case still.ID == "" && unchecked.Reason != "" && !unchecked.Partial:
		now = "unknown: " + unchecked.Reason
		if r.PID == 0 {
			next = "run pgtempest doctor again later"
		}
	case r.PID != 0, r.Recycle: // they are judged by their steps, and by the share of the work
	case r.finding.ID == diagnose.CatalogBloat && still.ID != "" && find(diagnose.VacuumHeldBack).ID != "":
		held := find(diagnose.VacuumHeldBack)
		next = held.Summary + ". " + held.Remedy.String()
	case still.ID != "" && !r.keptPromise(after, still):
		next = still.Remedy.String()
		if still.ID == diagnose.OrphanedTempTables {
			next = "the tables that are left are locked, or a view or another object depends on them. Drop that object, and run this again"
		}
	}
	lines = []string{r.line("Before", r.finding.Summary+r.figure(r.snapshot)), r.line("After", now+r.figure(after))}
	return lines, next
}

// line names the database, since one plan can have lines about several.
func (r request) line(when, what string) string {
	if r.finding.Database != "" {
		when += ", in database " + r.finding.Database
	}
	return when + ": " + what + "."
}

// keptPromise is for a finding that still stands. Some remedies are for only a part of theirs.
func (r request) keptPromise(after diagnose.Subject, still diagnose.Finding) bool {
	switch r.finding.ID {
	case diagnose.CatalogBloat:
		rewritten := diagnose.BloatedCatalogs(r.snapshot)[0] // the worst
		return !r.Rewrite || still.Severity < r.finding.Severity || !slices.Contains(diagnose.BloatedCatalogs(after), rewritten)
	case diagnose.TempBuffers:
		return after.DB.TempSettings.Value.TempBuffers != r.snapshot.DB.TempSettings.Value.TempBuffers
	case diagnose.OrphanedTempTables:
		return after.DB.Orphans.OrZero().Tables == 0
	case diagnose.RoleOnDisk: // the roles that were seen with temp tables come first
		return !still.Fixable || lacksGrantOrDisk(r.snapshot) && !lacksGrantOrDisk(after)
	case diagnose.SetupDrift:
		return !still.Fixable || still.Severity < r.finding.Severity
	}
	return false
}

func lacksGrantOrDisk(s diagnose.Subject) bool {
	return slices.ContainsFunc(diagnose.Misses(s), func(m diagnose.Miss) bool {
		return m.Seen && (m.Obstacle == pgstat.NotGranted || m.Obstacle == pgstat.NoRAMDisk)
	})
}

// figure is the number that a remedy changes, where the summary lacks it.
func (r request) figure(s diagnose.Subject) string {
	switch id := r.finding.ID; {
	case id == diagnose.CatalogBloat && s.DB.Catalogs.Known():
		var dead, bytes int64
		for _, c := range s.DB.Catalogs.Value {
			dead, bytes = dead+c.DeadRows, bytes+c.Bytes
		}
		return fmt.Sprintf(" (the catalogs take %s, with %s)", units.Bytes(bytes), units.Plural(dead, "dead row"))
	case (id == diagnose.RoleOnDisk || id == diagnose.TempOnDisk || id == diagnose.OrphanedTempTables) && s.DB.TempFiles.Known():
		return fmt.Sprintf(" (%s on disk, %s in RAM)", units.Plural(s.DB.TempFiles.Value.OnDisk, "temp file"),
			units.Count(s.DB.TempFiles.Value.InRAM))
	case id == diagnose.TempBuffers && s.DB.TempSettings.Known():
		return fmt.Sprintf(" (a new session gets %s)", units.Bytes(s.DB.TempSettings.Value.TempBuffers))
	case id == diagnose.RAMDiskFilling:
		if fullest, ok := diagnose.Fullest(s.Snapshot); ok {
			return fmt.Sprintf(" (%s of %s is used)", units.Bytes(fullest.Mounted.UsedBytes), units.Bytes(fullest.Mounted.SizeBytes))
		}
	}
	return ""
}
