package ramdisk

import "github.com/pgtempest/pgtempest/internal/text/lists"

// warnOfCosts says, before anything changes, what will no longer work as it did.
func (s *setupPlanner) warnOfCosts() {
	if s.plan.Has("tablespace") {
		s.plan.Warn("Base backups change, as with any tablespace. Add -T %s=NEW_DIRECTORY to pg_basebackup in plain format, and to "+
			"pg_combinebackup. Without it, a backup fails on this host, and fails the second time on another host. "+
			"pg_basebackup -Ft -D - stops working. -Ft into a directory makes one more tar file, which a restore must unpack too.", s.Location)
		s.plan.Warn("A dump from pg_dumpall will hold the tablespace. To restore it on another host, make %s there first, "+
			"or dump with --no-tablespaces. Dumps from pg_dump do not change.", s.Location)
	}
	if s.plan.Has("set", "hand-over") {
		s.plan.Warn("The temp tables and the sort and hash spills of every database will use the tablespace. "+
			"Only the temp tables of %s are in RAM. The rest go to the disk beneath %s.", lists.Brief(s.wanted.DatabaseNames()), s.Location)
	}
	switch {
	case !s.plan.Has("mount") || s.Standby:
	case s.wanted.NoService:
		s.plan.Warn(`When a RAM disk is full, every session of its database gets "No space left on device" for temp tables, ` +
			"until some are dropped. Without the service, nothing prevents that.")
	default:
		s.plan.Warn("When a RAM disk is nearly full, the service grows it, unless you gave its size. When it can grow no further, the service " +
			"cancels the statement that is filling it, or sends new temp tables to disk. While the service does not run, " +
			`a full RAM disk gives every session of its database "No space left on device" for temp tables.`)
	}
}

func (s *setupPlanner) addClosingNotes() {
	if s.Standby {
		s.plan.Note("This host is ready. The tablespace, the grant and the guard come from the primary. " +
			"After a promotion, pgtempest doctor here tells whether any temp table misses the RAM disk.")
	} else if s.plan.Has("mount", "grant", "set", "hand-over") {
		s.plan.Note("Temp tables that exist already stay on disk, even after TRUNCATE: pooled connections move when they reconnect.")
		s.plan.Note("A RAM disk cures neither catalog bloat nor LockManager waits.")
	}
	if s.plan.Has("mount") && s.wanted.NoService && (s.Standby || len(s.replicas) > 0) {
		s.plan.Note("A mounted RAM disk makes a rewind, a rebuild or a restore fail. Before one, stop the server and run pgtempest unmount.")
	}
	if s.plan.Has("tablespace") {
		s.plan.Note("Take a new base backup: a restore from an older one needs %s to exist.", s.Location)
		s.plan.Note("After pg_upgrade, or after restoring a database, run setup again. Run undo before pg_upgrade --swap.")
	}
}
