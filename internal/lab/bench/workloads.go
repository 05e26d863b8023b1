package bench

import (
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A script is what each connection of a workload runs.
type script struct {
	clients int
	idle    int      // more connections, which run nothing
	setup   []string // once, untimed
	pass    []string // again and again
	// operations is how many one pass counts for. Zero means one.
	operations int
	// long passes get no warm-up, since caches make no difference to them.
	long    bool
	latency LatencyOf
}

// LatencyOf says what a workload's latency is taken from.
type LatencyOf string

// The things that are timed.
const (
	OfOperation LatencyOf = "operation"
	OfTruncate  LatencyOf = "truncate"  // the last statement of a pass
	OfBystander LatencyOf = "bystander" // another session's read of an ordinary table
)

type workload struct {
	id, title string
	script
}

const (
	columns      = "(id int PRIMARY KEY, name text, note text)"
	create       = "CREATE TEMP TABLE t " + columns
	createLarge  = "CREATE TEMP TABLE t (id int, filler text)"
	drop         = "DROP TABLE t"
	truncate     = "TRUNCATE t"
	insert       = "INSERT INTO t SELECT g, md5(g::text), 'note' FROM generate_series(1, 100) g"
	insertLarge  = "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 28000) g" // 31 MiB
	analyze      = "ANALYZE t"
	scan         = "SELECT count(*) FROM t"
	smallBuffers = "SET temp_buffers = '8MB'"
)

var pooled = workload{"pooled", "Pooled: TRUNCATE, INSERT, ANALYZE, SELECT", script{
	clients: 4, setup: []string{create}, pass: []string{truncate, insert, analyze, scan}, latency: OfOperation,
}}

// likeOneC leaves out fasttruncate(), which only a 1C build has. ON COMMIT DELETE ROWS empties a table in the same way.
var likeOneC = []string{
	"drop table if exists tt1 cascade;create temporary table tt1 (_Q_000_F_000RRef bytea, _Q_000_F_001 numeric(15, 2)) without oids",
	"create index tmpind_0 on pg_temp.tt1(_Q_000_F_000RRef)",
	"INSERT INTO pg_temp.tt1 SELECT decode(md5(g::text), 'hex'), g FROM generate_series(1, 100) g",
	"ANALYZE pg_temp.tt1",
	"SELECT sum(T1._Q_000_F_001) FROM pg_temp.tt1 T1",
}

var workloads = []workload{
	pooled,
	{"1c", "Like 1C: DROP, CREATE, index, INSERT, ANALYZE, SELECT", script{
		clients: 4, pass: likeOneC, latency: OfOperation,
	}},
	{"create-drop", "CREATE and DROP, one to a transaction", script{
		clients: 4, pass: transaction(1, createAndDrop(1)...), latency: OfOperation,
	}},
	{"create-drop-1000", "CREATE and DROP, 1,000 to a transaction", script{
		clients: 1, pass: transaction(1, createAndDrop(1000)...), operations: 1000, long: true, latency: OfBystander,
	}},
	{"on-commit-delete", "ON COMMIT DELETE ROWS, one-row inserts", script{
		clients: 4, setup: []string{create + " ON COMMIT DELETE ROWS"},
		pass: []string{"INSERT INTO t VALUES (1, 'name', 'note')"}, latency: OfOperation,
	}},
	{"bulk", "Insert and scan 31 MiB, temp_buffers 8MB", script{
		clients: 1, setup: []string{smallBuffers}, pass: []string{createLarge, insertLarge, scan, drop}, long: true, latency: OfOperation,
	}},
	{"upsert", "Upserts from 16 connections", script{
		clients: 16, setup: []string{create}, latency: OfOperation,
		pass: []string{"INSERT INTO t VALUES ((random() * 1000)::int, 'name', 'note') ON CONFLICT (id) DO UPDATE SET note = excluded.note"},
	}},
	{"truncate-small-buffers", "Fill and TRUNCATE 31 MiB, temp_buffers 8MB", script{
		clients: 1, setup: []string{smallBuffers, createLarge}, pass: []string{insertLarge, truncate}, long: true, latency: OfTruncate,
	}},
	{"truncate-large-buffers", "Fill and TRUNCATE 31 MiB, temp_buffers 256MB", script{
		clients: 1, setup: []string{"SET temp_buffers = '256MB'", createLarge},
		pass: []string{insertLarge, truncate}, long: true, latency: OfTruncate,
	}},
}

// WorkloadIDs lists what Options.Only may hold.
func WorkloadIDs() []string {
	var ids []string
	for _, w := range workloads {
		ids = append(ids, w.id)
	}
	return ids
}

func transaction(times int, statements ...string) []string {
	return slices.Concat([]string{"BEGIN"}, slices.Repeat(statements, times), []string{"COMMIT"})
}

// createAndDrop gives each table a name of its own, as generated SQL does.
func createAndDrop(tables int) []string {
	var statements []string
	for i := range tables {
		statements = append(statements, fmt.Sprintf("CREATE TEMP TABLE t_%d %s", i, columns), fmt.Sprintf("DROP TABLE t_%d", i))
	}
	return statements
}

// idlePool is a pool of modest size, which takes about 300 MB.
const idlePool = 200

// levers are the pooled workload with one thing changed. All run on disk.
func levers(tempBuffers int64) []workload {
	withSetting := func(setting string) script {
		s := pooled.script
		s.setup = append([]string{"SET " + setting}, s.setup...)
		return s
	}
	withPass := func(operations int, pass ...string) script {
		s := pooled.script
		s.operations, s.pass = operations, pass
		return s
	}
	otherBuffers := 8 * units.MiB
	if tempBuffers <= otherBuffers {
		otherBuffers = maxTempBuffers
	}
	withIdlePool := pooled.script
	withIdlePool.idle = idlePool
	deletes := append(slices.Repeat([]string{"DELETE FROM t", insert, analyze, scan}, 50), "VACUUM t")
	return []workload{
		{"synchronous-commit", "synchronous_commit off", withSetting("synchronous_commit = off")},
		{"delete", "DELETE for TRUNCATE", withPass(50, deletes...)},
		{"batch", "10 cycles to a transaction", withPass(10, transaction(10, pooled.pass...)...)},
		{"no-analyze", "no ANALYZE", withPass(1, truncate, insert, scan)},
		{"temp-buffers", "temp_buffers " + units.Bytes(otherBuffers), withSetting(fmt.Sprintf("temp_buffers = '%s'", kilobytes(otherBuffers)))},
		{"idle-pool", fmt.Sprint(idlePool, " more idle sessions"), withIdlePool},
	}
}
