package remedy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/remedy"
)

func TestATempTableThatAutovacuumCannotFreezeIsNamed(t *testing.T) {
	r := start(t, "autovacuum_freeze_max_age = 100000", "synchronous_commit = off", "log_statement = all")
	keeper, frozen, young := r.App(), r.App(), r.App()
	keeper.Exec(`CREATE TEMP TABLE "Открытые счета" (note text)`, "CREATE TEMP TABLE second (id int)")
	frozen.Exec("CREATE TEMP TABLE tended (note text)")
	pgtest.Must(t, lacks(r.look(), diagnose.TempTableAge))
	if strings.Contains(r.Log(), "multixact_age") {
		t.Error("pg_class was scanned in a young database")
	}

	r.sql("DO $$ BEGIN FOR i IN 1..101000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$")
	frozen.Exec("VACUUM (FREEZE) pg_temp.tended")
	young.Exec("CREATE TEMP TABLE fresh (id int)")
	s := r.finds(diagnose.TempTableAge, "warning", fmt.Sprintf(`."Открытые счета" in erp, of pid %d of `, keeper.PID), "is 101,0",
		"1 more old table", fmt.Sprint("fix temp-table-age -d erp --pid ", keeper.PID))
	f, _ := findingIn(s, diagnose.TempTableAge)
	if strings.Count(text(f), " in erp") != 1 || !strings.Contains(r.Log(), "multixact_age") {
		t.Errorf("another session is blamed too:\n%s", text(f))
	}
	r.fix(s, diagnose.TempTableAge, remedy.Options{PID: keeper.PID})
	r.clears(diagnose.TempTableAge)
	r.sql("VACUUM (FREEZE)")
	age := ask[int32](r, "select age(datfrozenxid) from pg_database where datname = 'erp'")
	if age > 1000 {
		t.Errorf("the database's age is still %d", age)
	}
}

func TestOnlyALiveSessionsOldTableIsTempTableAge(t *testing.T) {
	r := start(t, "autovacuum = off")
	r.App().Exec("CREATE TEMP TABLE orphan (id int)", "CREATE TABLE ledger (id int)")
	r.Age(pgtest.Database, "orphan") // before the crash, since this rewrites its row in pg_class
	r.Age(pgtest.Database, "ledger")
	r.orphan(0)
	for range 3 {
		r.App() // one of them has the orphan's slot
	}
	s := r.finds(diagnose.OrphanedTempTables, "critical")
	pgtest.Must(t, lacks(s, diagnose.TempTableAge))

	r.sql("CHECKPOINT") // now nothing proves that it is an orphan
	if f, found := findingIn(r.look(), diagnose.TempTableAge); found {
		t.Errorf("a session is blamed for an orphan:\n%s", text(f))
	}

	keeper := r.App()
	keeper.Exec("CREATE TEMP TABLE kept (id int)")
	r.Age(pgtest.Database, "kept")
	r.finds(diagnose.TempTableAge, "critical", "A temp table is 1,900,000,0", fmt.Sprintf("in pid %d of ", keeper.PID))
}
