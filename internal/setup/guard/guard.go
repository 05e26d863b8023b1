// Package guard holds the event triggers that setup puts in a database: the
// guard, which keeps permanent data out of RAM, and the detour, which keeps new
// temp tables out of a directory while a RAM disk is mounted or unmounted there.
package guard

import (
	_ "embed"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// Notes are what the operator should read before the guard is installed. BenchmarkGuard measures the cost.
var Notes = []string{
	"The guard adds about 0.14 ms (8%) to creating and dropping a temp table, and no call to TRUNCATE or DROP. " +
		"Without it, a permanent table could be put in RAM and lose its rows.",
	"A permanent table made LIKE a temp table, with its indexes, would have them in RAM. " +
		"The guard refuses that until the statement says EXCLUDING INDEXES.",
}

//go:embed guard.sql
var guardTemplate string

// The function runs as its owner, so that it needs no right of the role that issues the DDL.
// Its plans are cached while a script makes the catalogs grow, so they must use
// indexes from the start, and the high cost of the scans that remain must not bring in JIT.
const guardOptions = " SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off"

// For returns the guard of a tablespace. It knows the tablespace by its location, as the
// server reports it, and so does nothing in a dump that is restored elsewhere.
// The name serves only to recognise a guard of format 1.
func For(name, location string, versionNum int) Triggers {
	// These can commit before their end trigger runs, so they must be stopped at the start.
	early := []string{"CREATE INDEX"}
	if versionNum >= 170000 {
		early = append(early, "REINDEX")
	}
	late := append([]string{
		"CREATE TABLE", "CREATE TABLE AS", "SELECT INTO", "CREATE MATERIALIZED VIEW", "CREATE SCHEMA",
		"ALTER TABLE", "ALTER INDEX", "ALTER MATERIALIZED VIEW",
	}, early...)
	return Triggers{
		// Every format keeps these names: the function is replaced in place, beneath running statements.
		Schema: "pgtempest_guard", function: "refuse_lasting", options: guardOptions,
		body:           "\n" + strings.Replace(guardTemplate, "{location}", byteaLiteral(location), 1),
		outdatedBodies: format1Bodies(name, location),
		triggers:       []trigger{{"pgtempest_guard_start", "ddl_command_start", early}, {"pgtempest_guard_end", "ddl_command_end", late}},
	}
}

// byteaLiteral writes text in ASCII alone, which a database of any encoding can store and dump.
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
