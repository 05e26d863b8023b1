package files

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// This file reads through SQL what the file system would tell on the server's own host.

const (
	// ListingFunctions are the functions that the right to List consists of.
	ListingFunctions = "pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean)"

	rightsSQL = `
		select has_function_privilege('pg_ls_dir(text, bool, bool)', 'execute')
		       and has_function_privilege('pg_stat_file(text, bool)', 'execute'),
		       has_function_privilege('pg_read_file(text, int8, int8, bool)', 'execute')
		       and pg_has_role('pg_read_server_files', 'usage'),
		       has_function_privilege('pg_ls_tmpdir(oid)', 'execute')`

	rootsSQL = `
		select 0::oid as tablespace, 'base' as path, '' as real_path
		union all
		select t.oid, 'pg_tblspc/' || t.oid || '/' || version, pg_tablespace_location(t.oid) || '/' || version
		from pg_tablespace t, pg_ls_dir('pg_tblspc/' || t.oid, true, false) version
		where t.oid >= 16384
		  and starts_with(version, 'PG_' || current_setting('server_version_num')::int / 10000 || '_')`

	countSQL = `
		select root.tablespace, d.oid, root.real_path || '/' || d.oid, split_part(substr(name, 2), '_', 1)::int4,
		       count(*), sum(size)::int8, max(modification) + interval '1 second'
		from (` + rootsSQL + `) root, pg_database d,
		     lateral (select name from pg_ls_dir(root.path || '/' || d.oid, true, false) name
		              where name ~ '^t\d{1,9}_\d' offset 0) temp,
		     pg_stat_file(root.path || '/' || d.oid || '/' || name, true)
		where size is not null
		group by 1, 2, 3, 4`

	// Parallel spills lie one directory further down.
	allSpillsSQL = `
		select name, '', coalesce(file.size, entry.size), coalesce(file.modification, entry.modification) + interval '1 second'
		from (` + rootsSQL + `) root
		cross join pg_ls_dir(root.path || '/pgsql_tmp', true, false) name
		cross join pg_stat_file(root.path || '/pgsql_tmp/' || name, true) entry
		left join lateral (
			select size, modification from pg_ls_dir(case when entry.isdir then root.path || '/pgsql_tmp/' || name end, true, false) part,
			                 pg_stat_file(root.path || '/pgsql_tmp/' || name || '/' || part, true)) file on true
		where not entry.isdir or file.size is not null`

	serialSpillsSQL = `
		select name, '', size, modification + interval '1 second' from pg_tablespace, pg_ls_tmpdir(oid) where spcname <> 'pg_global'`

	slotSpillsSQL = `
		union all
		select slot_name::text, slot_name::text, size, modification
		from pg_get_replication_slots(), pg_ls_replslotdir(slot_name::text) where datoid is not null and name like '%.spill'`
)

// Rights are what a role may do with the server's files through SQL.
type Rights struct{ List, Read, ListSpills bool }

// RightsOf asks what the connection's role may do. Ask first: every refusal is a line in the server's log.
func RightsOf(ctx context.Context, conn *connect.Conn) (Rights, error) {
	return connect.Row[Rights](ctx, conn, rightsSQL)
}

// CountBySQL measures the temp-table files, in RAM and on disk. It needs the right
// to List. To tell RAM from disk it reads the mount table, which needs the right to Read.
func CountBySQL(ctx context.Context, conn *connect.Conn, readMounts bool) (Counts, error) {
	var table mounts.Table
	if readMounts {
		text, err := connect.Value[string](ctx, conn, `select coalesce(pg_read_file('/proc/self/mountinfo', 0, 4194304, true), '')`)
		if err == nil {
			table, err = mounts.Parse([]byte(text))
		}
		if err != nil {
			return Counts{}, err
		}
	}
	rows, err := connect.Rows[struct {
		Tablespace, Database uint32
		Path                 string
		Slot                 int32
		Usage
		Newest time.Time
	}](ctx, conn, countSQL)
	counts := Counts{Dirs: map[string]*Dir{}}
	for _, row := range rows {
		if counts.Dirs[row.Path] == nil {
			counts.Dirs[row.Path] = &Dir{
				DatabaseDir: DatabaseDir{row.Path, row.Database, row.Tablespace, row.Tablespace != 0 && table.InRAM(row.Path)},
				slots:       map[int32]*slotUsage{},
			}
		}
		counts.Dirs[row.Path].slots[row.Slot] = &slotUsage{Usage: row.Usage, newest: row.Newest}
		counts.Dirs[row.Path].Total.Add(row.Usage)
		counts.listed += row.Files
	}
	return counts, err
}

// SpillsBySQL measures the spills. Without the right to List, it misses those of parallel queries.
// Those of slots take PostgreSQL 15.
func SpillsBySQL(ctx context.Context, conn *connect.Conn, rights Rights) (found Spills, err error) {
	sql := allSpillsSQL
	if !rights.List {
		sql = serialSpillsSQL
	}
	if conn.VersionNum >= 150000 && rights.ListSpills {
		sql += slotSpillsSQL
	}
	files, err := connect.Rows[struct {
		Name, Slot string
		Size       int64
		Modified   time.Time
	}](ctx, conn, sql)
	for _, file := range files {
		found.note(Spill{Name: file.Name, Slot: file.Slot}, file.Size, file.Modified)
	}
	return found, err
}

func statBySQL(ctx context.Context, conn *connect.Conn, paths []string) ([]Measured, error) {
	return connect.Rows[Measured](ctx, conn, `
		select coalesce(size, 0), coalesce(modification + interval '1 second', '0001-01-01 00:00+00')
		from unnest($1::text[]) with ordinality file(path, place), pg_stat_file(path, true) order by place`, paths)
}
