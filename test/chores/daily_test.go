//go:build chores

package chores

import (
	"os"
	"slices"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// spareServer starts another server for the rest of a script, and names its socket in $spare.
const spareServer = `
spare=$PWD
startSpare() {
	trap 'pg_ctl -D $spare/data -m immediate stop >/dev/null' EXIT
	pg_ctl -D data -l log -o "-k $spare -c listen_addresses= -c fsync=off" start >/dev/null || { cat log >&2; exit 1; }
}
newSpare() { initdb -D data -U postgres -A trust -E UTF8 --no-sync >/dev/null; startSpare; }
`

var dumps = []chore{
	{name: "a dump holds only the application's objects", script: `
		pg_dump -U erp_app --create --schema-only erp | grep -v -e '^--' -e '^SET' -e 'restrict ' -e '^$'`},
	{name: "the owner restores a dump", script: `
		export PGUSER=erp_app
		pg_dump -Fc erp >dump
		createdb restored
		trap 'dropdb restored' EXIT
		pg_restore -O -1 -d restored dump
		contents restored`},
	{name: "the owner restores a dump over the database", script: `
		export PGUSER=erp_app
		pg_dump -Fc erp >dump
		pg_restore --clean -O -1 -d erp dump
		contents erp`},
	{name: "a superuser restores in parallel", script: `
		pg_dump -Fd -j2 -f dump erp
		createdb restored
		trap 'dropdb restored' EXIT
		pg_restore --exit-on-error -j2 -d restored dump
		contents restored`},
	{name: "a dump is restored on another host", elsewhere: true, script: spareServer + `
		newSpare
		psql -h $spare -c 'create role erp_app'
		pg_dump --create erp | psql -h $spare >/dev/null
		contents -h $spare erp`},
	{name: "pg_dumpall is restored on another host", elsewhere: true, script: spareServer + `
		newSpare
		pg_dumpall | psql -h $spare -v ON_ERROR_STOP=0 >/dev/null
		contents -h $spare erp
		contents -h $spare crm`},
	{name: "pg_dumpall is restored with no error", elsewhere: true, mayFailIf: `pg_dumpall`, script: spareServer + `
		newSpare
		pg_dumpall | grep -v '^CREATE ROLE postgres;' | psql -h $spare >/dev/null
		contents -h $spare erp`},
}

var backups = []chore{
	{name: "a base backup as tar files", script: `
		pg_basebackup -c fast -N -Ft -D backup
		tar -xOf backup/base.tar PG_VERSION`},
	{name: "a base backup into a pipe", mayFailIf: `pg_basebackup.*(-D -|stdout|pipe)`, script: `
		pg_basebackup -c fast -Ft -X fetch -D - | tar -xO PG_VERSION`},
	{name: "a plain base backup on this host", mayFailIf: `-T \S+ to pg_basebackup`, script: `
		pg_basebackup -c fast -N -D backup
		pg_verifybackup backup`},
	{name: "a plain base backup on another host is started", elsewhere: true, script: spareServer + `
		pg_basebackup -c fast -N -D data
		pg_verifybackup data
		startSpare
		contents -h $spare erp
		psql -h $spare -U erp_app erp -c 'create temp table t as table orders' -c 'select count(*) from t'`},
	{name: "a plain base backup on another host each night", elsewhere: true, mayFailIf: `(?i)backup.*(another|other) host`, script: `
		for night in monday tuesday; do pg_basebackup -c fast -N -D $night; done
		pg_verifybackup tuesday`},
	{name: "base.tar is restored on another host", elsewhere: true, mayFailIf: `\btar\b`, script: spareServer + `
		pg_basebackup -c fast -N -Ft -X fetch -D backup
		mkdir -m 700 data
		tar -xf backup/base.tar -C data
		startSpare
		contents -h $spare erp
		psql -h $spare -U erp_app erp -c 'create temp table t as table orders' -c 'select count(*) from t'`},
}

// copyTempTables ends with the places of the copies. One that is moved within seconds counts as in its place.
const copyTempTables = `
	psql <<'SQL'
		create temp table draft (id int primary key, code text unique, note text);
		create index on draft (lower(note));
		insert into draft select id, id, note from orders where id <= 1000;
		drop schema if exists copies cascade;
		create schema copies;
		set search_path = copies;
		create table kept (like draft including all);
		create unlogged table staged (like draft including indexes);
		create temp table keyed (id int primary key);
		create table parted (like keyed including all) partition by range (id);
		create table part partition of parted default;
		create index concurrently on kept (note);
		begin; create table inside (like draft including all); insert into inside table draft; commit;
		do $$ begin create table done (like draft including all); end $$;
		create table copied as table draft;
		select * into chosen from draft;
		insert into kept table draft;
		select count(*) from kept join inside using (code);
SQL
	misplaced="select relname from pg_class where relnamespace = 'copies'::regnamespace and reltablespace <> 0 order by 1"
	for try in $(seq 30); do [ -z "$(psql -c "$misplaced")" ] || sleep 1; done
	psql -c "$misplaced" -c 'drop schema copies cascade'`

var statements = []chore{
	{name: "temp tables are copied with LIKE", script: "export PGUSER=erp_app PGDATABASE=erp" + copyTempTables},
	{name: "temp tables are copied with LIKE in another database", script: "export PGUSER=erp_app PGDATABASE=crm" + copyTempTables},
	{name: "a database is copied as a template", script: `
		export PGUSER=erp_app PGDATABASE=postgres
		createdb -T erp copy
		trap 'dropdb --force --maintenance-db postgres copy' EXIT
		export PGDATABASE=copy
		contents` + copyTempTables},
	{name: "sorts and hashes spill", script: `
		psql -U erp_app erp <<SQL
			set work_mem = '64kB';
			select sum(g) from (select g from generate_series(1, 2000000) g order by g::text offset 0) sorted;
			set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;
			select count(*) from orders a join orders b using (note);
			begin; declare held cursor with hold for table orders order by id; commit; move forward 49999 in held; fetch held;
SQL`},
	{name: "indexes are built and tables rewritten", script: `
		psql -U erp_app erp <<SQL
			set maintenance_work_mem = '1MB';
			create index by_note on orders (note);
			create index concurrently by_both on orders (note, id);
			reindex table concurrently orders;
			cluster orders using by_note;
			vacuum full orders;
			drop index by_note, by_both;
SQL
		vacuumdb --all --analyze --quiet
		reindexdb --quiet erp
		contents erp`},
	{name: "views are refreshed concurrently", script: `
		for role in erp_app postgres; do for db in erp crm; do
			psql -U $role $db -c 'refresh materialized view concurrently totals' -c 'select count(*) from totals'
		done; done`},
	{name: "a new role uses temp tables, and is dropped", script: `
		psql erp <<SQL
			create role clerk;
			begin;
			create temp table mine (id int primary key);
			set role clerk;
			create temp table theirs as select 1;
			table theirs;
			commit;
			reset role;
			drop owned by clerk;
			drop role clerk;
SQL`},
	{name: "pg_repack", script: `
		psql erp -c 'create extension pg_repack'
		trap 'psql erp -c "drop extension pg_repack cascade"' EXIT
		pg_repack --no-kill-backend -t orders erp
		pg_repack --no-kill-backend --only-indexes -t orders erp
		contents erp
		psql erp -c "select relname, reltablespace from pg_class where relname like 'orders%' order by 1"`},
}

var upkeep = []chore{
	{name: "a smart shutdown", stops: true, script: `pg_ctl stop -m smart -t 30 | tail -1`},
	{name: "checksums are verified", stops: true, script: `pg_ctl stop >/dev/null; pg_checksums --check | grep Bad`},
	{name: "the server crashes beside a temp table", stops: true, script: `
		psql -U erp_app erp -c 'create temp table t as table orders' -c '\! pg_ctl stop -m immediate | tail -1'`},
	{name: "work goes on after the crash", script: `psql -U erp_app erp -c 'create temp table t as table orders' -c 'select count(*) from t'`},
	{name: "a database is renamed", script: `
		psql -U erp_app postgres -c 'alter database erp rename to erp_old' -c 'alter database erp_old rename to erp'
		contents erp`},
	{name: "a database is dropped and restored", script: `
		export PGUSER=erp_app
		pg_dump -Fc erp >dump
		dropdb --force erp
		createdb erp
		pg_restore -O -1 -d erp dump
		contents erp
		psql erp -c 'create temp table t as table orders' -c 'select count(*) from t'`},
}

func TestDailyChores(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, err := os.Stat(s.BinDir + "/pg_repack")
	pgtest.Need(t, err == nil, "pg_repack: run make test-chores")
	s.install(s.BinDir, "15")
	s.initdb("--data-checksums")
	s.open()
	s.compare(s.mustSetUp, slices.Concat(dumps, backups, statements, upkeep)...)
}
