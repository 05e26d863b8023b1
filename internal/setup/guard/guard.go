// Package guard keeps permanent data out of RAM. It holds the event triggers that setup puts in a database:
// the guard, and the detour, which sends new temp tables to disk for a while. It also finds and moves what got past the guard.
package guard

import (
	_ "embed"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// Note is what the operator should read before the guard is installed. BenchmarkGuard measures the cost.
const Note = "Two event triggers, called the guard, keep permanent tables out of RAM, where they could lose their rows. " +
	"They add about 3% to creating and dropping a temp table. A dump leaves them out."

const guardName = "pgtempest_guard"

// Every temp table pays for this function, and a SET clause would add a third to its cost.
// So it has no search_path of its own, and must name the schema of every function, operator and type.
//
// The query would add half, so it is left out where the client's own statement cannot have led to another tablespace.
// The clock keeps a long script from being searched again for each of its statements.
const entryBody = `
-- pgtempest guard, format 3
DECLARE
  callers pg_catalog.text;
BEGIN
  GET DIAGNOSTICS callers = PG_CONTEXT;
  IF callers OPERATOR(pg_catalog.!~~) E'%\n%' AND pg_catalog.current_setting('default_tablespace') OPERATOR(pg_catalog.=) ''
    AND pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.statement_timestamp() OPERATOR(pg_catalog.<) '20 ms'
    AND pg_catalog.lower(pg_catalog.current_query() COLLATE pg_catalog."C")
      OPERATOR(pg_catalog.!~~) ALL ('{%tablespace%,%like%,%partition%,%extension%}')
  THEN RETURN; END IF;
  PERFORM FROM pg_catalog.pg_event_trigger_ddl_commands() WHERE schema_name OPERATOR(pg_catalog.<>) 'pg_temp';
  IF FOUND THEN PERFORM pg_catalog.pgtempest_guard_move(TG_TAG); END IF;
END
`

//go:embed guard.sql
var moveTemplate string

// Plans are cached while a script makes the catalogs grow, so they must use
// indexes from the start, and the high cost of the scans that remain must not bring in JIT.
const moveOptions = " SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off"

// REFRESH ... CONCURRENTLY copies the whole view into temp tables, which need not fit on a RAM disk.
const refreshTemplate = `
BEGIN
  PERFORM set_config('temp_tablespaces', '', true) FROM pg_tablespace WHERE CASE
    WHEN lower(current_setting('temp_tablespaces') COLLATE "C") IN (lower(spcname), lower('"' || replace(spcname, '"', '""') || '"'))
    THEN {is ours}
  END;
END
`

// Reading a link that is missing is an error. Bytes can be compared in any encoding.
const isOursTemplate = `CASE WHEN oid::text IN (SELECT pg_ls_dir('pg_tblspc'))
      THEN replace(pg_tablespace_location(oid), $$\$$, $$\\$$)::bytea = %s END`

// At returns the guard of a tablespace. It knows the tablespace by its location, as the server reports it, which a rename keeps.
//
// No event trigger sees EXPLAIN ANALYZE CREATE TABLE AS, ALTER DATABASE SET TABLESPACE, REINDEX (TABLESPACE) before
// version 17, or a session with event_triggers = off. Watch and doctor find those objects by their files.
func At(location string, versionNum int) Triggers {
	tags := []string{
		"CREATE TABLE", "CREATE TABLE AS", "SELECT INTO", "CREATE MATERIALIZED VIEW", "CREATE SCHEMA",
		"ALTER TABLE", "ALTER INDEX", "ALTER MATERIALIZED VIEW", "CREATE INDEX",
	}
	if versionNum >= 170000 {
		tags = append(tags, "REINDEX")
	}
	fill := strings.NewReplacer("{is ours}", fmt.Sprintf(isOursTemplate, byteaLiteral(location)), "{own tablespace}", ownTablespaceSQL,
		"{lesser triggers}", lesserTriggersSQL, "{lesser triggers error}", errLesserTrigger.Error()).Replace
	return Triggers{
		// It runs as its owner, so that it needs no right of the role that issues the DDL.
		Schema: guardName, function: "refuse_lasting", options: " SECURITY DEFINER", body: entryBody,
		helpers: []function{
			{guardName + "_move", "tag text", "void", moveOptions, fill("\n" + moveTemplate)},
			{guardName + "_start", "", "event_trigger", " SECURITY DEFINER SET search_path = pg_catalog, pg_temp", fill(refreshTemplate)},
		},
		triggers: []trigger{
			{guardName + "_end", "ddl_command_end", tags},
			{guardName + "_start", "ddl_command_start", []string{"REFRESH MATERIALIZED VIEW"}},
		},
		formerMarks: []string{quote.Literal(location), byteaLiteral(location)}, // formats 1 and 2
	}
}

// byteaLiteral writes text in ASCII alone, which a database of any encoding can store.
func byteaLiteral(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b >= utf8.RuneSelf || b == '\\' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return quote.Literal(escaped.String()) + "::bytea"
}
