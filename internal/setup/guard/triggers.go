package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// Triggers are event triggers and their functions, installed so that no dump holds them. All are members of extension
// plpgsql, which pg_dump leaves out. The functions are in pg_catalog, since a script that grants on every schema
// would fail on one of ours, or put its name in dumps.
type Triggers struct {
	// Schema is the name of the triggers' function. Earlier releases had a schema of that name, with function in it.
	Schema, function string

	options  string // as Read spells them, each with a space before it
	body     string
	helpers  []function // by name; a trigger that has the name of one calls that instead
	triggers []trigger  // by name

	formerMarks []string // an earlier release's function has one of these, if it was made for this tablespace
}

type function struct{ name, parameters, result, options, body string }

type trigger struct {
	name, event string
	tags        []string
}

func (t Triggers) functions() []function {
	return append([]function{{t.Schema, "", "event_trigger", t.options, t.body}}, t.helpers...)
}

func (t Triggers) calledBy(trigger trigger) string {
	if slices.ContainsFunc(t.helpers, func(f function) bool { return f.name == trigger.name }) {
		return trigger.name
	}
	return t.Schema
}

// A State is what one database has of some [Triggers].
type State int

// The states.
const (
	Unknown   State = iota // the database could not be read
	Absent                 // it has nothing of them
	Current                // as this version installs them
	Outdated               // as an earlier release installed them
	Damaged                // partly there, disabled, edited, visible to pg_dump, or made for another tablespace
	Untrusted              // a trigger calls a function that a role owns which is no superuser, or that is in its schema
)

// Installed reports whether there is something of pgtempest's to remove.
func (s State) Installed() bool { return s == Current || s == Outdated || s == Damaged }

// All names start with $1. A privilege that is not the default would be dumped, even of an extension's member.
const readSQL = `
	with members as (select classid, objid from pg_depend join pg_extension e on (e.tableoid, e.oid) = (refclassid, refobjid)
	                 where deptype = 'e' and extname = 'plpgsql'),
	triggers as (select *, (tableoid, oid) in (table members) as hidden from pg_event_trigger where starts_with(evtname, $1)),
	former as (select prosrc from pg_namespace n join pg_roles r on r.oid = nspowner and rolsuper
	           left join pg_proc on pronamespace = n.oid and proname = $2 where nspname = $1)
	select exists (select from pg_extension where extname = 'plpgsql'),
	       exists (table former), coalesce((select min(prosrc) from former), ''),
	       exists (select from triggers join pg_proc f on f.oid = evtfoid join pg_namespace n on n.oid = pronamespace
	               join pg_roles r on r.oid in (nspowner, proowner) where not rolsuper),
	       array(select case when (tableoid, oid) in (table members) and (proacl @> usual and proacl <@ usual) is not false then
	               concat(proname, case provolatile when 's' then ' STABLE' when 'i' then ' IMMUTABLE' end,
	                      case when prosecdef then ' SECURITY DEFINER' end,
	                      (select string_agg(' SET ' || regexp_replace(setting, '=', ' = '), '') from unnest(proconfig) setting), prosrc)
	               else '' end
	             from pg_proc, acldefault('f', proowner) usual
	             where pronamespace = 'pg_catalog'::regnamespace and proname >= $1 and proname < $1 || '~'
	               and proowner in (select oid from pg_roles where rolsuper) order by proname),
	       array(select concat_ws(' ', evtname, evtevent, array_to_string(evttags, ','), evtfoid::regproc, hidden)
	             from triggers order by evtname),
	       (select count(*) from triggers where evtenabled = 'A')`

// Read looks at the database of the connection.
func (t Triggers) Read(ctx context.Context, conn *connect.Conn) (State, error) {
	found, err := connect.Row[struct {
		Language, FormerSchema bool
		FormerBody             string
		Untrusted              bool
		Functions, Triggers    []string
		Enabled                int
	}](ctx, conn, readSQL, t.Schema, t.function)
	sameFunction := func(found string, f function) bool { return found == f.name+f.options+f.body }
	sameTrigger := func(found string, wanted trigger) bool {
		return found == strings.Join([]string{wanted.name, wanted.event, strings.Join(wanted.tags, ","), t.calledBy(wanted), "t"}, " ")
	}
	inFormerBody := func(mark string) bool { return strings.Contains(found.FormerBody, mark) }
	switch {
	case err != nil:
		return Unknown, err
	case found.Untrusted:
		return Untrusted, nil
	case !found.Language, !found.FormerSchema && len(found.Functions)+len(found.Triggers) == 0:
		return Absent, nil
	case found.Enabled != len(t.triggers):
		return Damaged, nil
	case slices.ContainsFunc(t.formerMarks, inFormerBody):
		return Outdated, nil
	case !found.FormerSchema && slices.EqualFunc(found.Functions, t.functions(), sameFunction) &&
		slices.EqualFunc(found.Triggers, t.triggers, sameTrigger):
		return Current, nil
	}
	return Damaged, nil
}

// Install returns the transaction that brings a database from a state to Current.
// The triggers' function keeps its oid, since a statement under way may be about to call it.
func (t Triggers) Install(from State) []string {
	var statements []string
	if from != Absent {
		statements = append(t.dropTriggers(), t.leaveFormerSchemaSQL())
	}
	for _, f := range t.functions() {
		statements = append(statements, fmt.Sprintf("CREATE OR REPLACE FUNCTION pg_catalog.%s(%s) RETURNS %s LANGUAGE plpgsql%s AS %s;",
			f.name, f.parameters, f.result, f.options, quote.Body(f.body)))
	}
	for _, trigger := range t.triggers {
		statements = append(statements,
			fmt.Sprintf("CREATE EVENT TRIGGER %s ON %s WHEN TAG IN ('%s') EXECUTE FUNCTION pg_catalog.%s();",
				trigger.name, trigger.event, strings.Join(trigger.tags, "', '"), t.calledBy(trigger)),
			"ALTER EVENT TRIGGER "+trigger.name+" ENABLE ALWAYS;")
	}
	return transaction(append(statements, fmt.Sprintf(hideSQL, t.Schema)))
}

// transaction keeps the database's own event triggers from firing: they would run as a superuser, and may forbid all DDL.
func transaction(statements []string) []string {
	return slices.Concat([]string{"BEGIN;", withoutTriggersSQL}, statements, []string{"COMMIT;"})
}

// Role 10 is the first superuser, which nobody can drop. The privileges are put back to the default, whatever ALTER DEFAULT
// PRIVILEGES says. That everybody may call the functions is no risk: they work only within an event trigger.
const hideSQL = `DO $$ DECLARE f regprocedure; grantees text; t name; BEGIN
FOR f IN SELECT oid FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND starts_with(proname, '%[1]s') LOOP
  EXECUTE format('ALTER FUNCTION %%s OWNER TO %%s', f, 10::regrole);
  SELECT string_agg(', ' || nullif(grantee, 0)::regrole, '') INTO grantees FROM pg_proc, aclexplode(proacl) WHERE oid = f;
  IF grantees IS NOT NULL THEN
    EXECUTE format('REVOKE ALL ON FUNCTION %%s FROM PUBLIC%%s CASCADE', f, grantees);
    EXECUTE format('GRANT ALL ON FUNCTION %%s TO PUBLIC, %%s', f, 10::regrole);
  END IF;
  EXECUTE format('ALTER EXTENSION plpgsql ADD FUNCTION %%s', f);
END LOOP;
FOR t IN SELECT evtname FROM pg_event_trigger WHERE starts_with(evtname, '%[1]s') LOOP
  EXECUTE format('ALTER EVENT TRIGGER %%1$I OWNER TO %%s; ALTER EXTENSION plpgsql ADD EVENT TRIGGER %%1$I', t, 10::regrole);
END LOOP; END $$;`

// DropTriggers returns the transaction that stops the functions from being called.
func (t Triggers) DropTriggers() []string { return transaction(t.dropTriggers()) }

func (t Triggers) dropTriggers() []string {
	statements := []string{forEachMember(t.Schema, leaveExtension)}
	for _, trigger := range t.triggers {
		statements = append(statements, "DROP EVENT TRIGGER IF EXISTS "+trigger.name+";")
	}
	return statements
}

// DropSchema returns the transaction that removes the rest. A statement that began
// before DropTriggers may still call a function, so wait for those first.
func (t Triggers) DropSchema() []string {
	statements := []string{t.leaveFormerSchemaSQL()}
	for _, f := range t.functions() {
		statements = append(statements, fmt.Sprintf("DROP FUNCTION IF EXISTS pg_catalog.%s(%s);", f.name, f.parameters))
	}
	return transaction(statements)
}

// RemoveByHand is one line that removes the guard and the detour, of any format, from a database where nothing is running.
var RemoveByHand = forEachMember("pgtempest_", leaveExtension+"; DROP %1$s %2$s") +
	" DROP SCHEMA IF EXISTS pgtempest_guard, pgtempest_detour CASCADE;"

// A member cannot be dropped before it has left, and ALTER EXTENSION has no IF EXISTS.
const leaveExtension = "ALTER EXTENSION plpgsql DROP %1$s %2$s"

// forEachMember takes event triggers before functions.
func forEachMember(name, statement string) string {
	return "DO $$ DECLARE o record; BEGIN FOR o IN SELECT type, identity FROM pg_depend, pg_identify_object(classid, objid, 0) " +
		"WHERE refclassid = 'pg_extension'::regclass AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'plpgsql') " +
		"AND deptype = 'e' AND identity ~ '" + name + "' ORDER BY 1 " +
		"LOOP EXECUTE format('" + statement + "', o.type, o.identity); END LOOP; END $$;"
}

// leaveFormerSchemaSQL leaves a lesser role's schema alone, since that is not ours.
func (t Triggers) leaveFormerSchemaSQL() string {
	return fmt.Sprintf(`DO $$ BEGIN
IF (SELECT rolsuper FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner WHERE nspname = '%[1]s') THEN
  IF to_regproc('%[1]s.%[2]s') IS NOT NULL AND to_regproc('pg_catalog.%[1]s') IS NULL THEN
    ALTER FUNCTION %[1]s.%[2]s() RENAME TO %[1]s;
    ALTER FUNCTION %[1]s.%[1]s() SET SCHEMA pg_catalog;
  END IF;
  DROP FUNCTION IF EXISTS %[1]s.%[2]s();
  DROP SCHEMA %[1]s;
END IF; END $$;`, t.Schema, t.function)
}
