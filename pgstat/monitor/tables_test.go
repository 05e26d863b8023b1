package monitor

import (
	"errors"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/visit"
)

func TestASessionsTablesAreListedWhileItLocksThem(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	owner, _ := holder(c, pgtest.Superuser, 20_000)
	holder(c, pgtest.App, 10) // another session's table of the same name
	c.MountByHand("fast", "32m")
	owner.Exec(`CREATE TEMP TABLE "Счета" (id int PRIMARY KEY, note text) TABLESPACE fast`, "CREATE TEMP VIEW v AS SELECT 1",
		`INSERT INTO "Счета" SELECT g, (SELECT string_agg(md5(g || '-' || h), '') FROM generate_series(1, 200) h) FROM generate_series(1, 30) g`,
		`DELETE FROM "Счета" WHERE id > 20`, "VACUUM held")
	onDisk := pgtest.Value[int64](owner, "select pg_total_relation_size('held')") // VACUUM can grow or shrink it
	inRAM := pgtest.Value[int64](owner, `select pg_total_relation_size('"Счета"')`)
	pgtest.Until(t, "its counts are reported", func() bool {
		return pgtest.Value[int64](owner, `select pg_stat_get_dead_tuples('"Счета"'::regclass)`) == 10
	})
	owner.Exec("BEGIN", `LOCK held, "Счета"`)

	m := watch(t, c.AdminString())
	s := await(t, m, func(s pgstat.Snapshot) error {
		return holds(sessionOf(s, owner.PID).CPU.Known && len(s.RAMDisks.Value) == 1, s.Sessions)
	})
	session := sessionOf(s, owner.PID)
	if session.Client != "local" || !session.MemoryKnown || session.MemoryBytes < 3<<20 || session.MemoryBytes > 64<<20 {
		t.Errorf("the session is %+v", session)
	}
	tables, err := m.TempTables(t.Context(), session)
	pgtest.Must(t, err)
	want := []pgstat.TempTable{
		{Name: "held", Bytes: onDisk, SizeKnown: true, PlaceKnown: true, Rows: 20_000},
		{Name: "Счета", Bytes: inRAM, SizeKnown: true, InRAM: true, PlaceKnown: true, Rows: 20, DeadRows: 10},
	}
	for i := range min(len(tables), len(want)) {
		want[i].XIDAge = min(max(tables[i].XIDAge, 1), 20)
	}
	if len(tables) != 2 || tables[0] != want[0] || tables[1] != want[1] {
		t.Errorf("got  %+v\nwant %+v", tables, want)
	}

	owner.Close()
	await(t, m, func(s pgstat.Snapshot) error { return holds(sessionOf(s, owner.PID).PID == 0, s.Sessions) })
	if _, err := m.TempTables(t.Context(), session); !errors.Is(err, visit.ErrEnded) {
		t.Errorf("of an ended session it says %v", err)
	}
}
