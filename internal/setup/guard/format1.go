package guard

import (
	"regexp"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// Format 1 is never installed now. Its text is kept, byte for byte, to tell
// one that still works from one that was edited or made for another tablespace.
const format1Template = `
-- pgtempest guard, format 1
DECLARE
  culprit pg_catalog.text;
BEGIN
  IF TG_EVENT {=} 'ddl_command_start' THEN
    IF pg_catalog.current_query() {!~*} E'\\mconcurrently\\M' THEN RETURN; END IF;
    SELECT 'this index' INTO culprit FROM pg_catalog.pg_tablespace t
    WHERE {ours} AND (pg_catalog.current_query() {~*} {clause}
      OR TG_TAG {=} 'CREATE INDEX' AND pg_catalog.current_query() {!~*} E'\\mtablespace\\M'
        AND pg_catalog.current_setting('default_tablespace') {=} {name});
  ELSE
    PERFORM FROM pg_catalog.pg_event_trigger_ddl_commands() WHERE schema_name {<>} 'pg_temp';
    IF NOT FOUND THEN RETURN; END IF;
    SELECT c.oid::pg_catalog.regclass::pg_catalog.text INTO culprit
    FROM pg_catalog.pg_tablespace t, pg_catalog.pg_event_trigger_ddl_commands() d,
      LATERAL (SELECT d.objid UNION ALL SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid {=} d.objid) made,
      LATERAL (SELECT xmin, * FROM pg_catalog.pg_class WHERE oid {=} made.objid OFFSET 0) c
    WHERE {ours} AND c.reltablespace {=} t.oid
      AND c.relpersistence {<>} 't' AND pg_catalog.age(c.xmin) {<=} 0;
  END IF;
  IF FOUND THEN
    RAISE EXCEPTION 'tablespace % is a RAM disk for temp tables, so % would be lost at the next reboot', {name}, culprit
      USING ERRCODE = 'invalid_parameter_value',
        HINT = 'Make it temporary, or put it in another tablespace. With LIKE of a temp table, add EXCLUDING INDEXES.';
  END IF;
END
`

var (
	operatorMark = regexp.MustCompile(`\{([=<>!~*]+)\}`)
	regexpSymbol = regexp.MustCompile(`[[:punct:] ]`)
)

// format1Bodies returns both versions of format 1, which differ only in the hint.
func format1Bodies(name, location string) []string {
	quoted := regexpSymbol.ReplaceAllString(strings.ReplaceAll(name, `"`, `""`), `\$0`)
	fill := strings.NewReplacer(
		"{name}", quote.Literal(name), "{location}", quote.Literal(location),
		"{clause}", quote.Literal(`\mtablespace\s*"?`+quoted+`(?!\w)`),
	)
	longHint := strings.ReplaceAll(format1Template, "{ours}", "t.spcname {=} {name} AND pg_catalog.pg_tablespace_location(t.oid) {=} {location}")
	longHint = operatorMark.ReplaceAllString(longHint, "OPERATOR(pg_catalog.$1)")
	shortHint := strings.NewReplacer("\n        HINT", " HINT", " With LIKE of a temp table, add EXCLUDING INDEXES.", "").Replace(longHint)
	return []string{fill.Replace(longHint), fill.Replace(shortHint)}
}
