package ramdisk

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// replicasOf names everything that replays this server's WAL, or may later.
func replicasOf(ctx context.Context, db *provision.DB) ([]string, error) {
	return connect.Values[string](ctx, db, `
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
	s.replicas, err = replicasOf(ctx, s.db)
	if err != nil || len(s.replicas) == 0 || s.Standby {
		return err
	}
	disks := slices.Clone(s.wanted.Disks)
	cause := fmt.Sprintf("CREATE TABLESPACE is replayed by %s. A server that has no directory %s then stops",
		lists.Brief(s.replicas), s.Location)
	if !s.NeedsCreating() {
		disks = slices.DeleteFunc(disks, func(d setup.Disk) bool {
			return s.IsSetUp(d.Database) || s.Stored == nil && len(s.spec.databases()) == 0
		})
		cause = fmt.Sprintf("the WAL goes to %s, where %s would have no RAM disk after a failover",
			lists.Brief(s.replicas), lists.Brief(setup.Wanted{Disks: disks}.DatabaseNames()))
	}
	switch {
	case len(disks) == 0:
		if s.resizes() {
			text := "Give the standbys the same sizes. On each, run: " + s.standbyCommand()
			s.plan.Warnings, s.plan.Afterwards = append(s.plan.Warnings, text), append(s.plan.Afterwards, text)
		}
		return nil
	case s.spec.StandbysReady:
		s.plan.Premises = append(s.plan.Premises, s.replicas...)
		s.plan.Warn("You confirm that %s is prepared wherever the WAL is replayed: %s.", s.Location, lists.Brief(s.replicas))
		return nil
	}
	refusal := provision.Refuse("prepare each host, cascading and stopped standbys too, then run "+s.confirmingCommand(), "%s", cause)
	refusal.Standbys = true
	refusal.Commands = []string{"# on each standby, to have the RAM disks after a promotion:", s.standbyCommand()}
	if s.NeedsCreating() {
		refusal.Commands = append(refusal.Commands,
			"# or at least, and before any restore from the archive:", treeOf(s.Place).InstallLine(s.Location))
	}
	return refusal
}

func (s *setupPlanner) resizes() bool {
	return slices.ContainsFunc(s.wanted.Disks, func(d setup.Disk) bool {
		stored := s.StoredDatabase(d.Database)
		return stored != nil && (stored.Size != d.Limits.Size || stored.MayGrow != d.MayGrow)
	})
}

func (s *setupPlanner) commandWithSizes(flags ...string) []string {
	words := append([]string{"pgtempest", "setup"}, flags...)
	for _, d := range s.wanted.Disks {
		words = append(words, "--size", d.Name+"="+Size{d.Limits.Size, d.MayGrow}.String())
	}
	return words
}

// standbyCommand gives a standby all the RAM disks that this server is to have.
func (s *setupPlanner) standbyCommand() string {
	words := s.commandWithSizes("--location", s.Location, "--name", s.Name)
	if s.wanted.NoService {
		words = append(words, "--no-service")
	}
	return quote.Shell(words...)
}

// confirmingCommand asks for this plan again, with the standbys ready. The plan may have come from fix, which has no such flag.
func (s *setupPlanner) confirmingCommand() string {
	words := s.commandWithSizes("--port", fmt.Sprint(s.Process.Port))
	if s.spec.Location != "" || s.observer.move.formerRecord != nil {
		words = append(words, "--location", s.Location)
	}
	if s.spec.Name != "" {
		words = append(words, "--name", s.Name)
	}
	for _, role := range s.spec.Roles {
		words = append(words, "--role", role)
	}
	if s.spec.Guard != nil {
		words = append(words, fmt.Sprint("--no-guard=", s.wanted.NoGuard))
	}
	if s.spec.NoService != nil {
		words = append(words, fmt.Sprint("--no-service=", s.wanted.NoService))
	}
	if s.spec.LessRoom {
		words = append(words, "--less-room")
	}
	return quote.Shell(append(words, "--standbys-ready")...)
}

// checkReplayOverMount refuses a standby that would stop at CREATE TABLESPACE:
// before 13.5, replay must remove the version directory, which a mount prevents.
func checkReplayOverMount(place setup.Place) error {
	const firstSafe = 130005
	if !place.Standby || place.Tablespace != nil || place.Version >= firstSafe {
		return nil
	}
	return provision.Refuse("update it to 13.5 or later; or make only the location now, "+
		"and once the tablespace has arrived run CHECKPOINT and setup here",
		"a standby of PostgreSQL 13.%d stops if a RAM disk is mounted when the tablespace arrives", place.Version%10000).
		With(treeOf(place).InstallLine(place.Location))
}
