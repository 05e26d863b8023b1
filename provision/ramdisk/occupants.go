package ramdisk

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

const spillDir = "pgsql_tmp"

// occupants are what keeps some directories from being empty.
type occupants struct {
	sessions  map[int32]bool // that may have files there; true if they certainly do
	unnamed   bool           // there are files of a session that is too new to be listed
	permanent []string       // paths
	leftovers []string       // paths of files whose sessions have ended
}

func (w drain) awaitEmpty(ctx context.Context, dirs ...string) error {
	checkpointed := false
	return w.Until(ctx, func() (string, error) {
		found, err := occupantsOf(ctx, w.db, dirs)
		switch {
		case err != nil:
			return "", err
		case len(found.sessions) > 0 || found.unnamed:
			return found.describeSessions(ctx, w)
		case len(found.permanent) == 0:
			return "", nil
		case !checkpointed:
			// A dropped or refused table leaves an empty file until the next checkpoint.
			checkpointed = true
			return "a checkpoint to remove what dropped or refused tables have left", w.db.Exec(ctx, checkpointSQL)
		}
		const next = ". A file that no table or index has is left from a crash: if no transaction is open there, delete it"
		return "files of permanent or unlogged relations to go: " + lists.Brief(found.permanent) + next, err
	})
}

// awaitTablesWithoutFiles asks the catalogs, since an empty directory proves
// nothing: a 1C build gives a small temp table no file. It scans pg_class, so it comes last.
func (w drain) awaitTablesWithoutFiles(ctx context.Context, databases []setup.Database) error {
	if w.Standby || w.Tablespace == nil { // a standby's catalog lists its primary's tables
		return nil
	}
	inUse, err := connect.Values[uint32](ctx, w.db,
		`select distinct datid from pg_stat_activity where datid is not null and not `+provision.IsPgtempestSQL)
	for _, d := range databases {
		switch {
		case err != nil || !slices.Contains(inUse, d.OID):
		case d.Connectable:
			err = w.Until(ctx, func() (string, error) { return w.tableOwnersIn(ctx, d) })
		default:
			what := "the sessions of database " + d.Name + " to end, since it takes no connection to look for their temp tables"
			err = w.awaitSessions(ctx, false, what, `datid = $1 and backend_type = 'client backend'`, d.OID)
		}
	}
	return err
}

// tableOwnersIn describes the sessions that may own temp tables in the tablespace, if there are any.
func (w drain) tableOwnersIn(ctx context.Context, d setup.Database) (string, error) {
	found := occupants{sessions: map[int32]bool{}}
	held, err := connect.Values[int32](ctx, w.db.In(d.Name), `
		select distinct substring(nspname from '\d{1,9}$')::int4 from pg_class join pg_namespace n on n.oid = relnamespace
		where relpersistence = 't' and reltablespace = $1`, w.Tablespace.OID)
	if err != nil || len(held) == 0 {
		return "", err
	}
	backends, err := w.db.OtherBackends(ctx)
	if err != nil {
		return "", err
	}
	harmless, err := connect.Values[int32](ctx, w.db,
		`select pid from pg_stat_activity where backend_type = 'autovacuum worker' or `+provision.IsPgtempestSQL)
	backends.Backends = slices.DeleteFunc(backends.Backends, func(b slots.Backend) bool { return slices.Contains(harmless, b.PID) })
	found.addHolders(backends, d.OID, held)
	if err != nil || len(found.sessions) == 0 {
		return "", err
	}
	return found.describeSessions(ctx, w)
}

// describeSessions says what makes each let go. A subscription's worker keeps its spool directory
// for life. A console is named only if the files are certainly its own, as they can be behind a pooler.
func (o *occupants) describeSessions(ctx context.Context, w drain) (string, error) {
	pids := slices.Collect(maps.Keys(o.sessions))
	offer, err := w.offerRecycling(ctx, o.sessions)
	if err != nil {
		return "", err
	}
	certain := slices.DeleteFunc(slices.Clone(pids), func(pid int32) bool { return !o.sessions[pid] })
	sessions, err := connect.Values[string](ctx, w.db, `
		select `+provision.NameSessionSQL+` || case when subname is null then '' else
		       format(' is a replication worker, so run ALTER SUBSCRIPTION %I DISABLE there, and ENABLE once it has ended', subname) end
		from pg_stat_activity left join pg_stat_subscription using (pid)
		where pid = any($1) and (pid = any($2) or not `+provision.IsPgtempestSQL+`) order by pid`, pids, certain)
	const what = "sessions to drop their temp tables or reconnect, which pooled ones never do by themselves: "
	return strings.TrimSuffix(what+lists.Brief(sessions), ": ") + offer, err
}

func occupantsOf(ctx context.Context, db *provision.DB, dirs []string) (occupants, error) {
	found := occupants{sessions: map[int32]bool{}}
	backends, err := db.OtherBackends(ctx)
	if err != nil {
		return found, err
	}
	for _, path := range dirs {
		err := safedir.In(path, func(dir *safedir.Dir) error {
			if filepath.Base(path) == spillDir {
				return found.addSpills(dir, backends)
			}
			return found.addTables(ctx, dir, backends)
		})
		if safedir.IgnoreMissing(err) != nil {
			return found, err
		}
	}
	return found, nil
}

func (o *occupants) addTables(ctx context.Context, dir *safedir.Dir, sessions slots.List) error {
	database, held := setup.OIDOf(dir.Path), map[int32]bool{}
	err := tempfiles.Each(ctx, dir.Handle(), func(file tempfiles.Entry) {
		if file.Kind == tempfiles.Permanent {
			o.permanent = append(o.permanent, filepath.Join(dir.Path, file.FileName()))
			return
		}
		if held[file.Slot] {
			return // one file settles it, and spares a stat of the rest
		}
		if _, modified, exists := file.Stat(); !exists {
			o.unnamed = true // TRUNCATE may have put another in its place
		} else if _, verdict := sessions.Owner(database, file.Slot, modified); verdict == slots.Leftover {
			o.leftovers = append(o.leftovers, filepath.Join(dir.Path, file.FileName()))
		} else {
			held[file.Slot], o.unnamed = true, true
		}
	})
	o.addHolders(sessions, database, slices.Collect(maps.Keys(held)))
	return err
}

func (o *occupants) addHolders(sessions slots.List, database uint32, held []int32) {
	for _, b := range sessions.Backends {
		if slices.ContainsFunc(held, func(slot int32) bool { return b.MayHold(database, slot) }) {
			_, o.sessions[b.PID] = b.Slot()
		}
	}
}

var spillPattern = regexp.MustCompile(`^pgsql_tmp(\d+)\.`)

func (o *occupants) addSpills(dir *safedir.Dir, sessions slots.List) error {
	names, err := dir.Names()
	for _, name := range names {
		match := spillPattern.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		owner := lists.Find(sessions.Backends, func(b slots.Backend) bool { return strconv.Itoa(int(b.PID)) == match[1] })
		if owner != nil {
			o.sessions[owner.PID] = true
		} else {
			o.leftovers = append(o.leftovers, filepath.Join(dir.Path, name))
		}
	}
	return err
}

// removeLeftovers waits until directories hold only the files that crashed sessions left, and removes those.
func (w drain) removeLeftovers(ctx context.Context, dirs ...string) error {
	if err := w.awaitEmpty(ctx, dirs...); err != nil {
		return err
	}
	found, err := occupantsOf(ctx, w.db, dirs)
	for _, path := range found.leftovers {
		err := safedir.In(filepath.Dir(path), func(dir *safedir.Dir) error { return dir.RemoveAll(filepath.Base(path)) })
		if err != nil {
			return fmt.Errorf("remove the leftover %s: %w", path, err)
		}
	}
	return err
}
