package files

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestAScanMeasuresOnlyWhatMayHaveChanged(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, size int) {
		pgtest.Must(t, os.WriteFile(filepath.Join(dir, name), make([]byte, size), 0o600))
	}
	scan := func(previous *Dir, w writers) *Dir {
		found, err := (&dirScan{path: dir, meter: &schedule.Meter{}, sizes: true, previous: previous, writers: w}).run(t.Context(),
			DatabaseDir{}, time.Now())
		pgtest.Must(t, err)
		return found
	}
	for slot := 1; slot <= 4; slot++ {
		write(fmt.Sprintf("t%d_100", slot), 1)
	}
	first := scan(nil, anybody)

	write("t1_100", 10) // by a session that is known to have worked
	write("t2_100", 10) // by none that is known, so it is not looked at
	write("t3_100", 10) // with a new file beside it
	write("t3_100_fsm", 10)
	pgtest.Must(t, os.Remove(dir+"/t4_100"))
	write("t4_101", 10) // as TRUNCATE does
	second := scan(first, writers{true, []slots.Backend{{MinSlot: 1, MaxSlot: 1}}})
	for slot, want := range map[int32]Usage{
		1: {Files: 1, Bytes: 10}, 2: {Files: 1, Bytes: 1}, 3: {Files: 2, Bytes: 20}, 4: {Files: 1, Bytes: 10},
	} {
		if got := second.slots[slot].Usage; got != want {
			t.Errorf("slot %d has %v, want %v", slot, got, want)
		}
	}
	if got := scan(second, anybody).Total; got != (Usage{Files: 5, Bytes: 50}) {
		t.Errorf("with the writers unknown, the total is %v", got)
	}
}

func TestManyFilesAreListedAgainOnceTheTotalsHaveMoved(t *testing.T) {
	const many = 2 * manyFiles
	server := postmaster.Process{PID: os.Getpid(), DataDir: pgtest.Folder(t).Path + "/data"}
	dir := server.DataDir + "/base/5"
	pgtest.Must(t, os.MkdirAll(dir, 0o700))
	pgtest.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64m"))
	defer func() { pgtest.Must(t, unix.Unmount(dir, 0)) }()
	mounted, err := server.Mounts()
	pgtest.Must(t, err)
	layout := Layout{Process: server, Mounts: mounted}
	layout.listings = listingsOf(layout)

	counter, total := &Counter{InRAM: true, Sizes: true}, Usage{}
	for _, step := range []struct {
		what        string
		files, each int64
		calmFor     time.Duration
		effort      pgstat.Effort
		want        bool
	}{
		{what: "the first count", files: many, want: true},
		{what: "a few small files", files: 10, each: 8192, calmFor: time.Hour},
		{what: "a hundredth more in all", files: many/100 - 10, calmFor: time.Hour, want: true},
		{what: "one large file", files: 1, each: 5 << 20, calmFor: time.Hour, want: true},
		{what: "a refresh", files: 1, calmFor: time.Hour, effort: pgstat.Complete, want: true},
		{what: "a long calm", files: 1, calmFor: -time.Second, want: true},
	} {
		for range step.files {
			total.Add(Usage{Files: 1, Bytes: step.each})
			pgtest.Must(t, os.WriteFile(fmt.Sprintf("%s/t1_%d", dir, total.Files), make([]byte, step.each), 0o600))
		}
		counter.listAgain, counter.previous.listAnyway = time.Time{}, time.Now().Add(step.calmFor)
		counts, err := counter.Count(t.Context(), &schedule.Meter{Effort: step.effort}, layout, Sessions{})
		if listed := err == nil; listed != step.want || listed && counts.Dirs[dir].Total != total {
			t.Errorf("after %s: %d files of %d, %v", step.what, counts.Files(), total.Files, err)
		}
	}
}

func TestFilesAreFoundAndChargedWithoutAConnection(t *testing.T) {
	c := pgtest.Start(t)
	session := c.App()
	session.Exec("CREATE TEMP TABLE held AS SELECT 1 id", "SET work_mem = '64kB'", "BEGIN",
		"DECLARE c CURSOR FOR SELECT g FROM generate_series(1, 50000) g ORDER BY -g", "FETCH c")
	var database uint32
	var slot int32
	_, err := fmt.Sscanf(pgtest.Value[string](session, "select pg_relation_filepath('held')"), "base/%d/t%d_", &database, &slot)
	pgtest.Must(t, err)

	process, err := postmaster.Listening(c.Home, uint16(c.Port))
	pgtest.Must(t, err)
	layout, err := new(Locator).Locate(process)
	pgtest.Must(t, err)
	spills, err := layout.Spills(&schedule.Meter{})
	if err != nil || spills.Bytes == 0 || spills.Attributed(slots.List{}).ByPID[session.PID] != spills.Bytes {
		t.Errorf("the spills are %+v, %v", spills, err)
	}
	later := Sessions{List: slots.List{At: time.Now().Add(time.Minute)}}
	counts, err := (&Counter{Sizes: true}).Count(t.Context(), &schedule.Meter{}, layout, later)
	pgtest.Must(t, err)

	table := Usage{Files: 1, Bytes: 8192}
	owner := slots.Backend{Database: database, MinSlot: slot, MaxSlot: slot}
	maybe := slots.Backend{Database: database, MinSlot: slot, MaxSlot: slot + 1}
	elsewhere := slots.Backend{Database: database + 1, MinSlot: slot, MaxSlot: slot}
	for connected, want := range map[slots.Backend]Attribution{
		owner:     {Holdings: []Holding{{OnDisk: table}}},
		maybe:     {Holdings: []Holding{{Incomplete: true}}, Unowned: Unowned{Unknown: table}},
		elsewhere: {Holdings: []Holding{{}}, Unowned: Unowned{Leftover: table}},
	} {
		counts.Connected.Backends = []slots.Backend{connected}
		got := NewOwners(counts.Connected.Backends).Attribute(counts)
		if !slices.Equal(got.Holdings, want.Holdings) || got.Unowned != want.Unowned || got.ByDatabase[database] != want.Unowned {
			t.Errorf("with %+v connected: got %+v, want %+v", connected, got, want)
		}
	}
}
