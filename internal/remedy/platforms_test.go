package remedy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

const (
	oneCTable     = "drop table if exists tt7 cascade;create temporary table tt7 (_Q_000_F_000RRef bytea, _Q_000_F_001 numeric) without oids"
	lsFusionTable = "CREATE TEMPORARY TABLE t_3 (k0 bigint,p00 text,PRIMARY KEY (k0))"
	lsAnalyze     = "SET default_statistics_target=10;ANALYZE t_3;SET default_statistics_target=DEFAULT"
)

var (
	oneCRound = []string{
		oneCTable, "create index tmpind_0 on pg_temp.tt7(_Q_000_F_000RRef)",
		"INSERT INTO pg_temp.tt7 SELECT decode(md5('s3cret'), 'hex'), 1", "ANALYZE pg_temp.tt7",
	}
	lsFusionRound = []string{"INSERT INTO t_3 VALUES (1, 's3cret')", lsAnalyze, "TRUNCATE TABLE t_3"}
)

func TestAPlatformIsKnownInAQuickLookAndALookAlikeIsNot(t *testing.T) {
	r := start(t, "autovacuum = off")
	idle := func(database string, statements ...string) {
		r.sql("CREATE DATABASE " + database)
		r.Connect(database, pgtest.Superuser).Exec(statements...)
	}
	idle("onec_last", oneCTable)
	idle("onec_idle", oneCTable, "SELECT 1")
	idle("lsfusion_idle", lsFusionTable, "SELECT 1")
	idle("quoted", "CREATE TEMP TABLE tt1 (id int); SELECT '_Q_000_F_000' FROM tt1 /* T1._Fld5 */")
	idle("reader", "CREATE TABLE _Reference12 (_Fld13 int)", "SELECT T1._Fld13 FROM _Reference12 T1")
	idle("permanent", "CREATE TABLE t_1 (k0 int); CREATE TABLE tt1 (_Q_000_F_000 int)", "SELECT 1")
	idle("split", "CREATE TEMP TABLE t_1 (id int)")
	r.Connect("split", "erp_app").Exec("SET default_statistics_target=DEFAULT")
	r.plant([]churnCase{
		{database: "lsfusion_busy", first: "CREATE TEMP TABLE t_3" + keyed, round: lsFusionRound, pause: often / 4},
		{
			database: "same_names", first: "CREATE TEMP TABLE t_3" + keyed, pause: often,
			round: []string{"SET default_statistics_target=1000; ANALYZE t_3", "TRUNCATE TABLE t_3"},
		},
		{
			database: "same_tt", first: "CREATE FUNCTION fasttruncate(text) RETURNS int LANGUAGE sql AS 'SELECT 1'", pause: often,
			round: []string{"drop table if exists tt1 cascade;create temporary table tt1 (id int)", "select fasttruncate('pg_temp.tt1')"},
		},
	})
	want := map[string]string{"onec_last": "1c", "onec_idle": "1c", "lsfusion_idle": "lsfusion", "lsfusion_busy": "lsfusion"}
	known := map[string]bool{}
	pgtest.Eventually(t, func() (missing error) {
		s, err := monitor.Take(t.Context(), r.config(""), pgstat.Quick, 1200*time.Millisecond)
		pgtest.Must(t, err)
		for _, d := range s.Databases.Value {
			if d.Platform != nil && d.PlatformID() != want[d.Name] {
				t.Fatalf("%s is taken for %s", d.Name, d.Platform.Name)
			}
			if known[d.Name] = known[d.Name] || d.PlatformID() == want[d.Name]; !known[d.Name] {
				missing = fmt.Errorf("%s is not known", d.Name)
				t.Log(missing)
			}
		}
		return missing
	})
}

// asBuild gives a database some settings that only a 1C build has.
func (r *rig) asBuild(database, cases string) {
	r.Connect(database, pgtest.Superuser).Exec("ALTER FUNCTION pg_catalog.current_setting(text, bool) RENAME TO real_setting",
		`CREATE FUNCTION pg_catalog.current_setting(text, bool) RETURNS text LANGUAGE sql
		AS $$ SELECT CASE $1 `+cases+` ELSE pg_catalog.real_setting($1, $2) END $$`)
}

func TestAdviceFitsThePlatform(t *testing.T) {
	pgtest.NeedRoot(t)
	r := start(t, "autovacuum = off")
	const generic = "For the vendor of the application: "
	cases := []churnCase{
		{
			database: "onec", first: "SELECT", round: oneCRound, pause: often,
			says: []string{
				"is 1C, to judge", "create temporary table ttN (_Q_000_F_000RRef", "ALTER SYSTEM SET online_analyze.enable = off;",
				"try enable_temp_memory_catalog", "\nFor the vendor of 1C: ", "restart its working processes",
			},
			absent: []string{"lsFusion", "a newer build", "enable_temp_rd_buffers"},
		},
		{
			database: "lsfusion", first: lsFusionTable, round: lsFusionRound, pause: often,
			says:   []string{"is lsFusion", "raise deleteFromInstead", "\nFor the vendor of lsFusion: ", "percentRestartConnections"},
			absent: []string{"1C", "online_analyze"},
		},
		{
			database: "alike", first: "CREATE TEMP TABLE t_3" + keyed, round: []string{"ANALYZE t_3", "TRUNCATE TABLE t_3"}, pause: often,
			says: []string{"TRUNCATE TABLE t_N", generic + "Empty small tables"}, absent: []string{"1C", "lsFusion"},
		},
		{
			database: "beside", first: "CREATE TEMP TABLE load17" + keyed, round: []string{"TRUNCATE load17"}, pause: often,
			says: []string{"TRUNCATE loadN", generic}, absent: []string{"1C"},
		},
	}
	r.plant(cases)
	r.Connect("beside", pgtest.Superuser).Exec(oneCTable)
	r.asBuild("onec", "WHEN 'enable_temp_memory_catalog' THEN 'off'")
	r.sql("ALTER ROLE erp_app IN DATABASE onec SET online_analyze.enable = true")
	r.judge(cases)
}

func TestABuildThatHidesTempTablesIsNamed(t *testing.T) {
	r := start(t)
	r.asBuild(pgtest.Database, "WHEN 'enable_temp_memory_catalog' THEN 'on' WHEN 'enable_temp_rd_buffers' THEN 'off'")
	gaps := diagnose.Unchecked(r.look())
	for _, id := range []string{diagnose.ChurnPattern, diagnose.TempTableAge, diagnose.TempTableNeglected} {
		if gap := gaps[id]; !strings.HasPrefix(gap.Reason, "enable_temp_memory_catalog is on") || gap.Failed {
			t.Errorf("%s: %+v", id, gap)
		}
	}
}
