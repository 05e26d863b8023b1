package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// statusContract is written out apart from the product's own types, so that a renamed key fails.
type statusContract struct {
	Format  int       `json:"format"`
	TakenAt time.Time `json:"taken_at"`
	Server  struct {
		VersionNum int    `json:"version_num"`
		Database   string `json:"database"`
		InRecovery *bool  `json:"in_recovery"`
	} `json:"server"`
	TempTables *struct {
		Files  int64 `json:"files"`
		InRAM  int64 `json:"files_in_ram"`
		OnDisk int64 `json:"files_on_disk"`
		Bytes  int64 `json:"bytes"`
	} `json:"temp_tables"`
	Churn *struct {
		Created   *float64 `json:"created_per_s"`
		Truncated *float64 `json:"truncated_per_s"`
	} `json:"churn"`
	Spills   *struct{ Files, Bytes *int64 } `json:"spills"`
	RAMDisks []struct {
		Path, Database string
		Size           int64 `json:"size_bytes"`
		Used           int64 `json:"used_bytes"`
		Inodes         int64 `json:"inodes"`
		InodesUsed     int64 `json:"inodes_used"`
	} `json:"ram_disks"`
	Sessions []struct {
		PID         int32
		User, State string
		Files       int64 `json:"temp_files"`
		Bytes       int64 `json:"temp_bytes"`
	} `json:"sessions"`
	Catalogs []struct {
		Name  string
		Heap  int64 `json:"heap_bytes"`
		Bytes int64
	} `json:"catalogs"`
	Waits []struct {
		Type, Event string
		Sessions    float64
	} `json:"waits"`
	Unknown map[string]string `json:"unknown"`
}

func statusOf(t *testing.T, cmd *exec.Cmd) statusContract {
	t.Helper()
	result := pgtest.Finish(t, cmd)
	var status statusContract
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil || result.Code != 0 {
		t.Fatalf("%v: %+v", err, result)
	}
	return status
}

func TestStatusKeepsItsContract(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	c.App().Exec("CREATE TEMP TABLE on_disk AS SELECT 1 id", "SELECT * FROM on_disk")
	path := c.MountByHand("fast", "8m")
	admin := c.Admin()
	admin.Exec("CREATE TEMP TABLE a AS SELECT 1 id", "CREATE TEMP TABLE b AS SELECT 1 id", "SELECT * FROM a")
	c.App().Background("SELECT pg_sleep(600)")
	pgtest.Until(t, "it sleeps", func() bool {
		return pgtest.Value[bool](admin, "select exists (select from pg_stat_activity where wait_event = 'PgSleep')")
	})

	s := statusOf(t, c.Pgtempest("status", "--json"))
	if len(s.Unknown) > 0 || s.Unknown == nil {
		t.Fatalf("unknown: %v", s.Unknown)
	}
	got := fmt.Sprint(s.Format, s.Server.VersionNum, s.Server.Database, *s.Server.InRecovery, *s.TempTables, *s.Spills.Files, *s.Spills.Bytes,
		*s.Churn.Created >= 0, *s.Churn.Truncated >= 0, s.RAMDisks[0].Path, s.RAMDisks[0].Database, s.RAMDisks[0].Size, s.RAMDisks[0].Used,
		s.RAMDisks[0].Inodes > 0, s.RAMDisks[0].InodesUsed, s.Sessions[0], s.Catalogs[0], s.Waits[0], time.Since(s.TakenAt) < time.Hour)
	want := fmt.Sprint(
		1,
		pgtest.Value[int](admin, "select current_setting('server_version_num')::int"),
		"erp",
		false,
		struct{ a, b, c, d int }{3, 2, 1, 3 * 8192},
		0,
		0,
		true,
		true,
		path,
		"erp",
		8<<20,
		2*8192,
		true,
		3,
		struct{ a, b, c, d, e any }{admin.PID, "postgres", "idle", 2, 2 * 8192},
		struct{ a, b, c any }{
			"pg_class",
			pgtest.Value[int](admin, "select pg_relation_size('pg_class')"),
			pgtest.Value[int](admin, "select pg_total_relation_size('pg_class')"),
		},
		struct{ a, b, c any }{"Timeout", "PgSleep", 1},
		true,
	)
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if text := pgtest.Finish(t, c.Pgtempest("status")).Stdout; !strings.Contains(text, "2 in RAM (16 KiB), 1 on disk (8 KiB)") {
		t.Errorf("status printed\n%s", text)
	}
}

func TestStatusAgainAndAgainUnderALockedCatalogQueuesNobody(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	c.MountByHand("fast", "8m")
	locker := c.Admin()
	locker.Exec("CREATE TEMP TABLE a AS SELECT 1 id", "BEGIN", "LOCK pg_class")
	for range 3 {
		s := statusOf(t, c.Pgtempest("status", "--json"))
		if s.TempTables.InRAM != 1 || s.RAMDisks[0].Used != 8192 || s.Waits == nil || s.Catalogs != nil ||
			!strings.Contains(s.Unknown["catalogs"], fmt.Sprintf("pid %d holds", locker.PID)) {
			t.Fatalf("%+v", s)
		}
	}
	for command, want := range map[string]string{"check --timeout 90": "CRITICAL - pid %d holds", "doctor": "5432: pid %d holds"} {
		result := pgtest.Finish(t, c.Pgtempest(strings.Fields(command)...))
		if !strings.Contains(result.Stdout, fmt.Sprintf(want, locker.PID)) {
			t.Errorf("%s: %+v", command, result)
		}
	}
	if waiting := pgtest.Value[int](c.Connect("postgres", pgtest.Superuser), "select count(*) from pg_locks where not granted"); waiting > 0 {
		t.Errorf("%d backends wait", waiting)
	}
}
