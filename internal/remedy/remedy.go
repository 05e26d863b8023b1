// Package remedy turns a finding into the plan that carries out its remedy.
package remedy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

// Options choose among a finding's remedies.
type Options struct {
	Rewrite bool  // give a bloated catalog's space back, blocking its database meanwhile
	PID     int32 // end this session
	Recycle bool  // end the idle sessions that keep only empty temp tables on disk
	Value   int64 // of the setting, in place of the proposal
	Revert  bool  // restore the settings that the remedy changed
	// Database picks the finding about that database. If it is empty, the snapshot's scope decides.
	Database string
}

var sessionFindings = []string{
	diagnose.RAMDiskFilling, diagnose.VacuumHeldBack, diagnose.LockTableFilling, diagnose.DiskFilling, diagnose.TempTableAge,
	diagnose.BlockedSessions, diagnose.BackendMemory, diagnose.Spilling,
}

// Check validates an id and its options. It needs no server.
func Check(id string, options Options) error {
	switch {
	case !slices.Contains(diagnose.IDs(), id):
		return fmt.Errorf("%.40q is not a finding: pgtempest doctor shows this server's, out of %s", id, strings.Join(diagnose.IDs(), ", "))
	case options.Rewrite && id != diagnose.CatalogBloat:
		return fmt.Errorf("--rewrite is only for %s: leave it out", diagnose.CatalogBloat)
	case options.Recycle && id != diagnose.RoleOnDisk:
		return fmt.Errorf("--recycle is only for %s: leave it out", diagnose.RoleOnDisk)
	case (options.Revert || options.Value != 0) && !Revertible(id):
		return fmt.Errorf("--revert and --value are only for %s and %s: leave them out", diagnose.Spilling, diagnose.TempBuffers)
	case options.Revert && options.Value != 0, options.PID != 0 && (options.Revert || options.Value != 0):
		return errors.New("--revert, --value and --pid do different things: give one of them")
	case options.Value != 0 && (options.Value%units.MiB != 0 || options.Value < 0 || options.Value >= units.TiB):
		return errors.New("--value takes a whole number of megabytes, such as 64MB")
	case options.PID != 0 && !slices.Contains(sessionFindings, id):
		return fmt.Errorf("--pid is only for %s: leave it out", strings.Join(sessionFindings, ", "))
	}
	return nil
}

// Plan plans the remedy of a finding, in each database that is in question and has it. The plan has no
// steps if the snapshot does not show the finding. The error is a [*provision.RefusalError] if the finding
// could not be checked, or if its remedy is only advice.
func Plan(ctx context.Context, target provision.Target, s pgstat.Snapshot, id string, options Options) (plan *provision.Plan, err error) {
	if err := Check(id, options); err != nil {
		return nil, err
	}
	if options.Revert { // it needs no snapshot: a remedy that worked has left no finding
		return fix.PlanRevertSettings(ctx, target, cmp.Or(options.Database, s.Only), settingsOf[id]...)
	}
	switch requests, elsewhere := choose(target, s, id, options); {
	case len(requests) == 0:
		plan, err = nothingToFix(s, id, options, elsewhere)
	case options.Recycle:
		plan, err = planRecycling(ctx, requests)
	case len(requests) == 1 || options.PID != 0:
		plan, err = requests[0].plan(ctx)
	case specs[id] != nil && requests[0].finding.Fixable:
		plan, err = planSetup(ctx, requests...)
	default:
		plan, err = planEach(ctx, id, requests)
	}
	why := diagnose.Unchecked(s)[id].Reason
	if err == nil && why != "" && s.Only == "" && options.Database == "" {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s was not checked everywhere (%s).", id, why))
	}
	return plan, err
}

// planEach leaves out a database whose plan is refused or fails, so that it does not keep the others from their remedy.
func planEach(ctx context.Context, id string, requests []request) (*provision.Plan, error) {
	whole := &provision.Plan{}
	var titles []string
	var firstErr error
	for _, r := range requests {
		part, err := r.plan(ctx)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			whole.Warnings = append(whole.Warnings, fmt.Sprintf("Database %s is left out: %v", r.finding.Database, err))
			firstErr = cmp.Or(firstErr, err)
		case len(part.Steps) > 0 && !slices.Contains(titles, part.Title): // one session can be the cause in several, and is ended once
			titles = append(titles, part.Title)
			whole.Append(r.finding.Database+": ", part)
		}
	}
	if len(titles) == 0 && firstErr != nil {
		return nil, firstErr
	}
	whole.Title = fmt.Sprintf("Fix %s in %s", id, units.Plural(int64(len(titles)), "database"))
	return whole, nil
}

// A request is one finding, with the subject and the target of its database.
type request struct {
	target   provision.Target
	snapshot diagnose.Subject
	finding  diagnose.Finding
	Options
}

// database is the one to keep to, or empty for any.
func (o Options) database(s pgstat.Snapshot) string {
	if o.PID != 0 { // a pid is the same in every database
		return ""
	}
	return cmp.Or(o.Database, s.Only)
}

// choose returns the findings to act on, those that can be fixed first, and the other databases that have the id.
func choose(target provision.Target, s pgstat.Snapshot, id string, options Options) (requests []request, elsewhere []string) {
	database := options.database(s)
	if id == diagnose.RAMDiskFilling {
		s, database = withOwnRAMDisk(s, database), ""
	}
	var adviceOnly []request
	for _, f := range diagnose.Findings(s) {
		if f.ID != id {
			continue
		}
		r := request{target, diagnose.About(&s, f.Database), f, options}
		if f.Database != "" && f.Database != s.Only && options.PID == 0 {
			r.target.Server = target.Server.In(f.Database)
		}
		switch {
		case database != "" && f.Database != "" && f.Database != database:
			elsewhere = append(elsewhere, f.Database)
		case f.Fixable:
			requests = append(requests, r)
		default:
			adviceOnly = append(adviceOnly, r)
		}
	}
	return append(requests, adviceOnly...), elsewhere
}

// withOwnRAMDisk leaves out the other RAM disks, if a database has one. The finding is about only the fullest.
func withOwnRAMDisk(s pgstat.Snapshot, database string) pgstat.Snapshot {
	i := slices.IndexFunc(s.RAMDisks.Value, func(d pgstat.RAMDisk) bool { return d.Database == database })
	if i >= 0 && database != "" {
		s.RAMDisks.Value = s.RAMDisks.Value[i : i+1]
	}
	return s
}

func nothingToFix(s pgstat.Snapshot, id string, options Options, elsewhere []string) (*provision.Plan, error) {
	gap := diagnose.Unchecked(s)[id]
	if gap.Partial && !gap.Failed {
		return &provision.Plan{Title: fmt.Sprintf("The databases that could be checked show no %s now", id)}, nil
	}
	if gap.Reason != "" {
		return nil, &provision.RefusalError{Cause: id + " cannot be checked", Next: gap.Reason}
	}
	if options.database(s) == "" && s.Only == "" {
		return &provision.Plan{Title: fmt.Sprintf("The server shows no %s now, in any database", id)}, nil
	}
	title := fmt.Sprintf("Database %s shows no %s now", cmp.Or(options.Database, s.Only), id)
	if len(elsewhere) > 0 {
		title += fmt.Sprintf(". It is in %s: change -d, or leave it out", diagnose.NameDatabases(elsewhere))
	}
	return &provision.Plan{Title: title}, nil
}

func (r request) plan(ctx context.Context) (*provision.Plan, error) {
	plan, err := r.planSteps(ctx)
	return verified(plan, r), err
}

func (r request) planSteps(ctx context.Context) (*provision.Plan, error) {
	switch id := r.finding.ID; {
	case r.PID != 0:
		return r.endSession(ctx)
	case !r.finding.Fixable:
		return nil,
			&provision.RefusalError{Cause: "the remedy for " + id + " is not one that pgtempest can carry out", Next: r.finding.Remedy.String()}
	case specs[id] != nil:
		return planSetup(ctx, r)
	default:
		return remedies[id](r, ctx)
	}
}
