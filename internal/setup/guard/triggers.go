package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// Triggers are event triggers and their one function, in a schema of their own.
type Triggers struct {
	Schema string

	function, body string
	options        string   // as Read spells them, each with a space before it
	outdatedBodies []string // of earlier releases, which had the same triggers and no options
	triggers       []trigger
}

type trigger struct {
	name, event string
	tags        []string
}

// A State is what one database has of some [Triggers].
type State int

// The states.
const (
	Unknown   State = iota // the database could not be read
	Absent                 // it has not even the schema
	Current                // as this version installs them
	Outdated               // as an earlier release installed them, and still working
	Damaged                // partly there, disabled, edited, or made for another tablespace
	Untrusted              // a role that is no superuser owns the schema or the function
)

// Installed reports whether there is something of pgtempest's to remove.
func (s State) Installed() bool { return s == Current || s == Outdated || s == Damaged }

// Read looks at the database of the connection.
func (t Triggers) Read(ctx context.Context, conn *connect.Conn) (State, error) {
	found, err := connect.Row[struct {
		Schema, Trusted bool
		Body, Options   string
		Triggers        []string // those that fire always
	}](ctx, conn, `
		select n.oid is not null,
		       not exists (select from pg_roles where oid in (n.nspowner, f.proowner) and not rolsuper), coalesce(f.prosrc, ''),
		       concat(case provolatile when 's' then ' STABLE' when 'i' then ' IMMUTABLE' end,
		              case when prosecdef then ' SECURITY DEFINER' end,
		              (select string_agg(' SET ' || regexp_replace(setting, '=', ' = '), '') from unnest(proconfig) setting)),
		       array(select concat_ws(' ', evtname, evtevent, array_to_string(evttags, ',')) from pg_event_trigger
		             where evtfoid = f.oid and evtenabled = 'A' order by evtname desc)
		from (select) one left join pg_namespace n on nspname = $1
		left join pg_proc f on pronamespace = n.oid and proname = $2 and pronargs = 0`, t.Schema, t.function)
	sameTrigger := func(found string, wanted trigger) bool {
		return found == wanted.name+" "+wanted.event+" "+strings.Join(wanted.tags, ",")
	}
	switch {
	case err != nil:
		return Unknown, err
	case !found.Schema:
		return Absent, nil
	case !found.Trusted:
		return Untrusted, nil
	case !slices.EqualFunc(found.Triggers, t.triggers, sameTrigger):
		return Damaged, nil
	case found.Body == t.body && found.Options == t.options:
		return Current, nil
	case slices.Contains(t.outdatedBodies, found.Body) && found.Options == "":
		return Outdated, nil
	}
	return Damaged, nil
}

// Install returns the transaction that brings a database from a state to Current.
// The function keeps its oid, since a statement under way may be about to call it.
func (t Triggers) Install(from State) []string {
	statements := []string{"BEGIN;", "CREATE SCHEMA " + t.Schema + ";"}
	if from != Absent {
		statements = append([]string{"BEGIN;"}, t.DropTriggers()...)
	}
	statements = append(statements, fmt.Sprintf("CREATE OR REPLACE FUNCTION %s.%s() RETURNS event_trigger LANGUAGE plpgsql%s AS %s;",
		t.Schema, t.function, t.options, quote.Body(t.body)))
	for _, trigger := range t.triggers {
		statements = append(statements,
			fmt.Sprintf("CREATE EVENT TRIGGER %s ON %s WHEN TAG IN ('%s') EXECUTE FUNCTION %s.%s();",
				trigger.name, trigger.event, strings.Join(trigger.tags, "', '"), t.Schema, t.function),
			fmt.Sprintf("ALTER EVENT TRIGGER %s ENABLE ALWAYS;", trigger.name))
	}
	return append(statements, "COMMIT;")
}

// DropTriggers returns the statements that stop the function from being called.
func (t Triggers) DropTriggers() (statements []string) {
	for _, trigger := range t.triggers {
		statements = append(statements, "DROP EVENT TRIGGER IF EXISTS "+trigger.name+";")
	}
	return statements
}

// DropSchema returns the statements that remove the rest. A statement that began
// before DropTriggers may still call the function, so wait for those first.
func (t Triggers) DropSchema() []string {
	return []string{fmt.Sprintf("DROP FUNCTION IF EXISTS %s.%s();", t.Schema, t.function), "DROP SCHEMA " + t.Schema + ";"}
}
