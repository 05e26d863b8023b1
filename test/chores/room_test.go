//go:build chores

package chores

import (
	"os"
	"regexp"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// Each of these needs about 150 MB for a while, and leaves nothing.
var needRoom = []chore{
	{name: "a large sort", script: `
		psql -U erp_app erp -c "select count(*) from (select repeat(note, 30) from orders, generate_series(1, 3) order by 1 offset 0) sorted"`},
	{name: "an index build", script: `
		psql -U erp_app erp <<SQL
			set maintenance_work_mem = '1MB';
			create index wide on many (repeat(id::text, 450));
			drop index wide;
			select count(*) from many;
SQL`},
}

const many = `psql -U erp_app erp -c 'create table many as select g % 10 as id from generate_series(1, 330000) g'`

// setUpOrRefuse accepts a refusal that gives two sizes: the room that there is, and the room that there would be.
func (s *site) setUpOrRefuse() {
	refusal := s.setUp()
	if sizes := regexp.MustCompile(`\d [KMGT]iB`).FindAllString(refusal, -1); refusal != "" && len(sizes) < 2 {
		s.t.Fatal(refusal)
	}
	s.t.Log(refusal)
}

func TestADataVolumeUnderASmallParent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.bind(s.SmallDisk("root", 64, 4096), s.path("postgresql"))
	s.install(s.BinDir, "15")
	s.bind(s.mkdir(s.path("volume")), s.mkdir(s.DataDir()))
	s.initdb()
	s.open()
	s.must(chore{name: "a table to index", script: many})
	s.compare(s.setUpOrRefuse, append(needRoom, chore{name: "a large temp table in another database", script: `
		psql -U erp_app crm -c 'create temp table t as select repeat(note, 30) from orders, generate_series(1, 3)' \
			-c 'select count(*) from t'`})...)
}

func TestSpillsLinkedToAScratchDisk(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.bind(s.SmallDisk("root", 260, 8192), s.path("postgresql"))
	s.install(s.BinDir, "15")
	s.initdb()
	pgtest.Must(t, os.Symlink(s.mkdir(s.path("scratch")), s.DataDir()+"/base/pgsql_tmp"))
	s.open()
	s.must(chore{name: "a table to index", script: many})
	s.compare(s.setUpOrRefuse, needRoom...)
}

// A concurrent refresh makes a temp table as large as the view.
func TestALargeViewIsRefreshed(t *testing.T) {
	s := newSite(t)
	s.install(s.BinDir, "15")
	s.initdb()
	s.Configure(pgtest.LittleWAL)
	s.open()
	s.must(chore{name: "a view of 1.1 GB", script: `
		psql -U erp_app erp <<SQL
			create materialized view large as select g as id, repeat('x', 1900) as note from generate_series(1, 570000) g;
			create unique index on large (id);
SQL`})
	s.compare(s.mustSetUp, chore{name: "refresh", script: `
		psql -U erp_app erp -c 'refresh materialized view concurrently large' -c 'select count(id) from large'`})
}
