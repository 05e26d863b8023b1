package guard

import (
	"fmt"

	"github.com/pgtempest/pgtempest/internal/text/quote"
)

const detourTemplate = `
-- pgtempest detour, format 1
BEGIN
  IF strpos(lower(current_setting('temp_tablespaces')), lower(replace(%s, '"', '""'))) > 0 THEN
    PERFORM set_config('temp_tablespaces', '', true);
  END IF;
END
`

// Detour returns the trigger that sends a database's new temp tables to its
// default tablespace instead of the named one. Nothing else does that for one
// database and at once: a reload or a REVOKE reaches all databases, and ALTER
// DATABASE reaches only new sessions.
func Detour(name string) Triggers {
	makeTempTables := []string{
		"CREATE TABLE", "CREATE TABLE AS", "SELECT INTO", "CREATE INDEX", "ALTER TABLE", "REFRESH MATERIALIZED VIEW",
	}
	return Triggers{
		// It runs as its owner, since a hardened server lets no application call set_config.
		Schema: "pgtempest_detour", function: "send_to_disk", options: " SECURITY DEFINER SET search_path = pg_catalog, pg_temp",
		body:     fmt.Sprintf(detourTemplate, quote.Literal(name)),
		triggers: []trigger{{"pgtempest_detour", "ddl_command_start", makeTempTables}},
	}
}
