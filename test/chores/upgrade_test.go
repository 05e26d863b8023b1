//go:build chores

package chores

import (
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// The old version's directory is deleted while a session of the new server has a temp table.
const deleteOld = `
	cat >delete <<'SH'
		sh "$SITE/postgresql/delete_old_cluster.sh" && rm -rf "$SITE/postgresql/13" && echo deleted
SH
	psql -U erp_app erp <<'SQL'
		set temp_buffers = '800kB';
		create temp table draft as table orders;
		\! sh delete 2>&1
		select count(*) from draft;
		create temp table later as table orders;
		set work_mem = '64kB';
		select count(*) from (select * from later order by note offset 0) sorted;
SQL
	contents erp
	psql -U erp_app crm -c 'create temp table t as table orders' -c 'select count(*) from t'`

// upgrade takes a site from PostgreSQL 13 to 18. Each hook runs while a server of that version is up.
func upgrade(t *testing.T, mode string, on13, on18 func(*site)) (outcome string) {
	s := newSite(t)
	s.install(pgtest.BinDirOf(t, 13), "13")
	s.initdb("--data-checksums")
	s.open()
	on13(s)
	s.Stop(sandbox.Fast)
	oldBinDir := s.BinDir
	s.install(pgtest.BinDirOf(t, 18), "18")
	s.initdb()
	s.must(chore{name: "pg_upgrade", script: `
		pg_upgrade --no-sync ` + mode + ` -b ` + oldBinDir + ` -d $SITE/postgresql/13/data -D $PGDATA >&2
		mv delete_old_cluster.sh $SITE/postgresql`})
	s.start()
	on18(s)
	return s.must(chore{name: "deleting the old version", script: deleteOld})
}

func TestUpgrade(t *testing.T) {
	t.Parallel()
	nothing := func(*site) {}
	want := upgrade(t, "--copy", nothing, nothing)
	for _, c := range []struct {
		name, mode string
		on18       func(*site)
	}{
		{"with setup again", "--link", (*site).mustSetUp},
		{"with setup forgotten", "--copy", nothing},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := upgrade(t, c.mode, (*site).mustSetUp, c.on18); got != want {
				t.Errorf("without setup it gave\n%s\nand with it\n%s", want, got)
			}
		})
	}
}
