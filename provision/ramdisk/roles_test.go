package ramdisk_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// roleChanges are the ways in which a transaction makes a temp table as another role than it began with.
func (r *rig) roleChanges() []string {
	r.sql("CREATE ROLE keeper", "GRANT keeper TO erp_app",
		"CREATE FUNCTION report() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN CREATE TEMP TABLE inside (id int); END $$",
		"ALTER FUNCTION report() OWNER TO keeper",
		"CREATE MATERIALIZED VIEW totals AS SELECT 1 AS id", "CREATE UNIQUE INDEX ON totals (id)",
		"ALTER MATERIALIZED VIEW totals OWNER TO keeper")
	return []string{"SELECT report()", "SET LOCAL ROLE keeper; CREATE TEMP TABLE inside (id int)",
		"REFRESH MATERIALIZED VIEW CONCURRENTLY totals"}
}

// asTwoRoles makes a temp table in one transaction as the application, and then as another role.
func (r *rig) asTwoRoles(second string) error {
	app := r.App()
	defer app.Close()
	app.Exec("BEGIN", "CREATE TEMP TABLE outside (id int)")
	return app.Try(second)
}

func warnings(plan *provision.Plan) string { return strings.Join(plan.Warnings, "\n") }

func TestNoChangeOfRoleFailsUnderTheDefaultGrant(t *testing.T) {
	r := start(t)
	changes := r.roleChanges()
	for _, guard := range []bool{true, false} {
		plan := r.setup(ramdisk.Spec{Guard: &guard})
		for _, change := range changes {
			pgtest.Must(t, r.asTwoRoles(change))
		}
		wantText(t, stepOf(t, plan, "prove").Title, "as role erp_app")
		grants := stepOf(t, plan, "grant").Commands
		if !slices.Equal(grants, []string{"GRANT CREATE ON TABLESPACE temp_ram TO PUBLIC;"}) {
			t.Errorf("the grants are %q, and one to a role would keep it from being dropped", grants)
		}
		r.undo()
		r.wantPristine()
	}
}

func TestNarrowGrantIsWarnedOf(t *testing.T) {
	r := start(t)
	changes := r.roleChanges()
	wantText(t, warnings(r.setup(ramdisk.Spec{Roles: []string{pgtest.App}})), "--role public")
	for _, change := range changes[:2] { // the guard keeps the third on disk
		wantText(t, fmt.Sprint(r.asTwoRoles(change)), "permission denied for tablespace")
	}
	got := warnings(r.setup(ramdisk.Spec{Roles: []string{"PUBLIC"}}))
	if strings.Contains(got, "--role public") {
		t.Errorf("it still warns: %s", got)
	}
	for _, change := range changes {
		pgtest.Must(t, r.asTwoRoles(change))
	}
}

func TestProofMakesAPermanentTableAndKeepsNone(t *testing.T) {
	r := start(t)
	const refuse = `RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
		IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name = 'pgtempest_proof')
		THEN RAISE 'no tables today'; END IF; END $$`
	plan := r.plan(ramdisk.Spec{})
	wantFailure(t, plan.Apply(t.Context(), func(p provision.Progress) {
		if p.State == provision.Started && plan.Steps[p.Step].ID == "prove" {
			r.sql("CREATE OR REPLACE FUNCTION pg_catalog.pgtempest_guard() " + refuse)
		}
	}), "a permanent table cannot be made", "no tables today", "in PL/pgSQL function pgtempest_guard(")

	// The database's own rules are no fault of the setup.
	r.sql("CREATE FUNCTION audit() "+refuse,
		"CREATE EVENT TRIGGER audit ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION audit()")
	r.setup(ramdisk.Spec{})
	r.sql("DROP EVENT TRIGGER audit")
	r.undo()
	r.wantPristine()
}

func TestProofNeedsNoRightOnTheDefaultTablespace(t *testing.T) {
	r := start(t)
	r.Run("/bin/mkdir", r.Home+"/fast")
	r.sql("CREATE TABLESPACE fast LOCATION '"+r.Home+"/fast'", "ALTER DATABASE erp SET default_tablespace = fast")
	r.setup(ramdisk.Spec{})
	r.wantSetUp()
}
