package provision

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// replicasOf names everything that replays this server's WAL, or may later.
func replicasOf(ctx context.Context, db *lazyConn) ([]string, error) {
	return values[string](ctx, db, anyDatabase, `
		select format('standby %s (%s)', coalesce(nullif(application_name, ''), usename), coalesce(host(client_addr), 'this host'))
		from pg_stat_replication r where (select datid from pg_stat_get_activity(r.pid)) is null
		union
		select 'replication slot ' || slot_name || case when active then '' else ' (inactive)' end
		from pg_replication_slots where slot_type = 'physical'
		union
		select 'the WAL archive' where current_setting('archive_mode') <> 'off'
		order by 1`)
}

// checkReplicas refuses a new tablespace or a new database until the operator
// confirms that the standbys are ready. One that lacks the location stops for
// good, and one that lacks a database's directory makes pg_rewind fail.
func (s *setupPlanner) checkReplicas(ctx context.Context) (err error) {
	if s.replicas, err = replicasOf(ctx, s.db); err != nil || len(s.replicas) == 0 || s.Standby {
		return err
	}
	disks := slices.Clone(s.wanted.Disks)
	cause := fmt.Sprintf("CREATE TABLESPACE is replayed by %s. A server that has no directory %s then stops", listed(s.replicas), s.Location)
	if !s.NeedsCreating() {
		disks = slices.DeleteFunc(disks, func(d setup.Disk) bool {
			return s.IsSetUp(d.Database) || s.Stored == nil && len(s.spec.databases()) == 0
		})
		cause = fmt.Sprintf("the WAL goes to %s, where %s would have no RAM disk after a failover",
			listed(s.replicas), listed(setup.Wanted{Disks: disks}.DatabaseNames()))
	}
	switch {
	case len(disks) == 0:
		return nil
	case s.spec.StandbysReady:
		s.plan.premises = append(s.plan.premises, s.replicas...)
		s.plan.warn("You confirm that %s is prepared wherever the WAL is replayed: %s.", s.Location, listed(s.replicas))
		return nil
	}
	refusal := refuse("prepare each host, cascading and stopped standbys too, then add --standbys-ready", "%s", cause)
	refusal.Standbys = true
	refusal.Commands = []string{"# on each standby, to have the RAM disk after a promotion:"}
	for _, d := range disks {
		refusal.Commands = append(refusal.Commands,
			quote.Shell("pgtempest", "setup", "--dbname", d.Name, "--location", s.Location, "--name", s.Name, "--size", safedir.ExactSize(d.Limits.Size)))
	}
	if s.NeedsCreating() {
		refusal.Commands = append(refusal.Commands, "# or at least, and before any restore from the archive:", installLine(s.Owner, s.Location))
	}
	return refusal
}

// checkReplayOverMount refuses a standby that would stop at CREATE TABLESPACE:
// before 13.5, replay must remove the version directory, which a mount prevents.
func checkReplayOverMount(place setup.Place) error {
	const firstSafe = 130005
	if !place.Standby || place.Tablespace != nil || place.Version >= firstSafe {
		return nil
	}
	return refuse("update it to 13.5 or later; or make only the location now, and once the tablespace has arrived run CHECKPOINT and setup here",
		"a standby of PostgreSQL 13.%d stops if a RAM disk is mounted when the tablespace arrives", place.Version%10000).
		with(installLine(place.Owner, place.Location))
}
