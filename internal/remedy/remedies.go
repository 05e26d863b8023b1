package remedy

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// Every finding that can be Fixable has an entry in remedies or in specs.
var remedies = map[string]func(request, context.Context) (*provision.Plan, error){
	diagnose.RAMDiskFilling:     request.grow,
	diagnose.SetupDrift:         request.repair,
	diagnose.CatalogBloat:       request.vacuum,
	diagnose.VacuumHeldBack:     request.endOldestSession,
	diagnose.OrphanedTempTables: request.dropOrphans,
	diagnose.BlockedSessions:    request.endRootBlocker,
	diagnose.Spilling:           request.setSpillMemory,
	diagnose.TempBuffers:        request.setTempBuffers,
}

// specs are the remedies that add to the setup. A setup is one plan, whatever the number of databases.
var specs = map[string]func([]request) ramdisk.Spec{
	diagnose.TempOnDisk: moveToRAM,
	diagnose.RoleOnDisk: grantToRoles,
}

func planSetup(ctx context.Context, requests ...request) (*provision.Plan, error) {
	plan, err := ramdisk.PlanSetup(ctx, requests[0].target, specs[requests[0].finding.ID](requests))
	return verified(plan, requests...), err
}

func moveToRAM(requests []request) (spec ramdisk.Spec) {
	for _, r := range requests {
		spec.Databases = append(spec.Databases, r.finding.Database)
	}
	return spec
}

// grantToRoles is for the roles that use temp tables or, if none was seen to, for all that
// lack the grant. It also adds their databases that have no RAM disk.
func grantToRoles(requests []request) (spec ramdisk.Spec) {
	var misses []diagnose.Miss
	for _, r := range requests {
		misses = append(misses, slices.DeleteFunc(diagnose.Misses(r.snapshot), func(m diagnose.Miss) bool {
			return m.Obstacle != pgstat.NotGranted && m.Obstacle != pgstat.NoRAMDisk
		})...)
	}
	anySeen := slices.ContainsFunc(misses, func(m diagnose.Miss) bool { return m.Seen })
	for _, miss := range misses {
		if miss.Seen != anySeen {
			continue
		}
		spec.Roles = addNew(spec.Roles, miss.Role)
		if miss.Obstacle == pgstat.NoRAMDisk {
			spec.Databases = addNew(spec.Databases, miss.Database)
		}
	}
	return spec
}

// grow doubles the RAM disk, as far as half the available memory allows.
func (r request) grow(ctx context.Context) (*provision.Plan, error) {
	fullest, _ := diagnose.Fullest(r.snapshot.Snapshot)
	disk := fullest.Mounted
	more := disk.SizeBytes
	if host := r.snapshot.Host; host.Known() {
		more = min(more, host.Value.AvailableBytes/2/units.MiB*units.MiB)
		if more < disk.SizeBytes/10 {
			return nil, &provision.RefusalError{
				Cause: fmt.Sprintf("only %s of memory is available, too little to grow the RAM disk safely", units.Bytes(host.Value.AvailableBytes)),
				Next:  "end a session that fills it with --pid, or give pgtempest setup a --size of your own",
			}
		}
	}
	spec := ramdisk.Spec{Size: disk.SizeBytes + more, KeepMayGrow: true}
	if disk.Database != "" {
		spec.Databases = []string{disk.Database}
	}
	return ramdisk.PlanSetup(ctx, r.target, spec)
}

func (r request) repair(ctx context.Context) (*provision.Plan, error) {
	drifts := r.snapshot.Drift.OrZero()
	drift := drifts[slices.IndexFunc(drifts, func(d setup.Drift) bool { return d.Command != "" })]
	switch {
	case drift.Only != "":
		return ramdisk.PlanUndoOnly(ctx, r.target, drift.Only)
	case drift.Command == state.UndoCommand:
		return ramdisk.PlanUndo(ctx, r.target)
	}
	// Setup finds the location itself: root must not take a path on the server's word.
	return ramdisk.PlanSetup(ctx, r.target, ramdisk.Spec{Name: drift.Tablespace})
}

func (r request) vacuum(ctx context.Context) (*provision.Plan, error) {
	if holders := diagnose.Pinning(r.snapshot); len(holders) > 0 {
		return nil, &provision.RefusalError{
			Cause: fmt.Sprintf("no vacuum can remove the dead rows while %s holds them back", diagnose.HolderName(holders[0])),
			Next:  "clear vacuum-held-back first, as pgtempest doctor advises",
		}
	}
	if r.Rewrite {
		return fix.PlanRewrite(ctx, r.target, diagnose.BloatedCatalogs(r.snapshot))
	}
	return fix.PlanVacuum(ctx, r.target, diagnose.BloatedCatalogs(r.snapshot))
}

func (r request) endOldestSession(ctx context.Context) (*provision.Plan, error) {
	holders := diagnose.Pinning(r.snapshot)
	h := holders[0]
	plan, err := fix.PlanEndSession(ctx, r.target, fix.Session{PID: h.PID, Started: h.Started, OnlyIf: fix.HoldsVacuumBack(h.XminAge)})
	if err == nil && len(holders) > 1 {
		plan.Warnings = append(plan.Warnings, "This alone will not be enough: "+diagnose.HolderName(holders[1])+" holds vacuum back too.")
	}
	return plan, err
}

func (r request) endRootBlocker(ctx context.Context) (*provision.Plan, error) {
	root := diagnose.RootBlockers(r.snapshot)[0]
	waits := r.snapshot.LockWaits.Value
	waiter := waits[slices.IndexFunc(waits, func(w pgstat.LockWait) bool { return slices.Contains(w.Blockers, root.PID) })]
	return fix.PlanEndSession(ctx, r.target, fix.Session{PID: root.PID, Started: root.Session.Started, OnlyIf: fix.Blocks(waiter.PID)})
}

func (r request) endSession(ctx context.Context) (*provision.Plan, error) {
	for _, session := range r.snapshot.Sessions.Value {
		if session.PID == r.PID {
			return fix.PlanEndSession(ctx, r.target, fix.Session{PID: session.PID, Started: session.Started, Named: true})
		}
	}
	return nil, &provision.RefusalError{Cause: fmt.Sprintf("no session has pid %d", r.PID), Next: "take one from pgtempest doctor"}
}

func (r request) dropOrphans(ctx context.Context) (*provision.Plan, error) {
	return fix.PlanDropOrphans(ctx, r.target)
}

func addNew(list []string, name string) []string {
	if slices.Contains(list, name) {
		return list
	}
	return append(list, name)
}
