package connect

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// The versions that brought a timeout.
const idleSessionTimeoutSince, transactionTimeoutSince = 140000, 170000

// timeouts returns the value of every timeout that a server of this version has.
func (p Purpose) timeouts(versionNum int) map[string]string {
	timeouts := map[string]string{
		"lock_timeout":                        milliseconds(p.LockTimeout),
		"statement_timeout":                   milliseconds(p.StatementTimeout),
		"idle_in_transaction_session_timeout": milliseconds(p.IdleTimeout),
	}
	if versionNum >= idleSessionTimeoutSince {
		timeouts["idle_session_timeout"] = milliseconds(p.IdleTimeout)
	}
	if versionNum >= transactionTimeoutSince {
		timeouts["transaction_timeout"] = "0"
	}
	return timeouts
}

func milliseconds(d time.Duration) string { return fmt.Sprint(d.Milliseconds()) }

// statement returns the query that applies the purpose, and overrides whatever else could fail a statement or
// change its result. $1 is the pid that was announced. A pooler makes that up, and behind one the settings
// last for one transaction. It runs before search_path is safe, so every name is qualified.
func (p Purpose) statement() string {
	const pooled = "pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.<>) $1::pg_catalog.int8"
	var calls []string
	set := func(name, value string) string {
		return fmt.Sprintf("pg_catalog.set_config('%s', '%s', %s)", name, value, pooled)
	}
	timeouts := p.timeouts(math.MaxInt)
	for _, name := range slices.Sorted(maps.Keys(timeouts)) {
		const ifItExists = "case when pg_catalog.current_setting('%s', true) is not null then %s end"
		calls = append(calls, fmt.Sprintf(ifItExists, name, set(name, timeouts[name])))
	}
	calls = append(calls,
		set("search_path", "pg_catalog, pg_temp"),
		set("default_transaction_read_only", fmt.Sprint(!p.Writes)),
		set("default_transaction_isolation", "read committed"),
		// A database's owner can set these for everybody who connects to it.
		set("role", "none"),
		set("standard_conforming_strings", "on"),
		set("array_nulls", "on"),
		set("transform_null_equals", "off"),
		set("quote_all_identifiers", "off"),
		set("DateStyle", "ISO"),
		set("IntervalStyle", "postgres"),
		set("bytea_output", "hex"),
		set("extra_float_digits", "1"),
		set("exit_on_error", "off"),
		set("jit", "off"),
		// pg_stat_activity is first stored whole, long statements and all, and must not spill.
		set("work_mem", "32MB"),
		set("max_parallel_workers_per_gather", "0"),
		"case when pg_catalog.current_setting('is_superuser')::pg_catalog.bool then "+set("temp_file_limit", "-1")+" end",
	)
	const version = "pg_catalog.current_setting('server_version_num')::pg_catalog.int4"
	return fmt.Sprintf("select %s, %s, array[%s]", pooled, version, strings.Join(calls, ", "))
}

// queueSettings must come first in its batch. It returns the query of [Purpose.statement].
func (c *Conn) queueSettings(batch *pgx.Batch) *pgx.QueuedQuery {
	// No query can do this: a serializable one fails on a standby, and a deferrable one waits for writers.
	batch.Queue("set transaction_isolation = 'read committed'")
	return batch.Queue(c.settings, int64(c.PgConn().PID()))
}
