//go:build boot

package boot

import (
	"fmt"
	"strings"
	"testing"
)

// memoryLimit is a third of the guest's memory, so that the host's is never what binds.
const memoryLimit = 640 << 20

// A limit is one way to hold the server to memoryLimit.
type limit struct {
	impose, lift string // impose takes the number of bytes
	room         string // prints the bytes that are left, as the kernel counts them
	words        string // by which messages name it
}

func TestMemoryLimits(t *testing.T) {
	g := newGuest(t, "")
	const cgroup = `/sys/fs/cgroup"$(systemctl show --value -p ControlGroup ` + serverUnit + `)"`
	g.chapter(t, "MemoryMax", limit{
		impose: "systemctl set-property --runtime " + serverUnit + " MemoryMax=%d",
		lift:   "systemctl set-property --runtime " + serverUnit + " MemoryMax=infinity",
		room: `cd ` + cgroup + `; awk -v left="$(cat memory.max)" \
			'/^(anon|shmem|kernel) / { left -= $2 } END { printf "%.0f", left }' memory.stat`,
		words: "the limit of the server's cgroup",
	}.isHeeded)
	g.chapter(t, "strict overcommit", limit{
		impose: "cd /proc/sys/vm; echo $((%d / 1024)) >overcommit_kbytes; echo 2 >overcommit_memory",
		lift:   "echo 0 >/proc/sys/vm/overcommit_memory",
		room:   `awk '/^CommitLimit/ { left += $2 } /^Committed_AS/ { left -= $2 } END { printf "%.0f", left * 1024 }' /proc/meminfo`,
		words:  "the commit limit (vm.overcommit_memory=2)",
	}.isHeeded)
}

func (l limit) isHeeded(t *testing.T, g *guest) {
	g.run(t, fmt.Sprintf(l.impose, memoryLimit))
	defer g.run(t, l.lift+"; pgtempest undo --yes")

	g.says(t, "pgtempest setup -d erp --size 1G --yes", 3, "more than the 640 MiB", l.words)
	g.says(t, "pgtempest setup -d erp --size 500M --dry-run", 0, "A full RAM disk would take 500 MiB", l.words)
	g.run(t, "pgtempest setup -d erp --yes")
	proposed := number(t, g, diskSize)
	if proposed != 128<<20 {
		t.Errorf("the RAM disk has %d bytes, and a quarter of the limit rounds down to 128 MiB", proposed)
	}

	// The load wants more than the limit, and the ceiling would allow it.
	g.says(t, "pgtempest watch --grow-to 1G --enable --yes", 0, "would stop short of 1 GiB", l.words)
	const insert = ` -c "INSERT INTO big SELECT repeat('x', 1000) FROM generate_series(1, 10000)"`
	g.run(t, asApp+` -v ON_ERROR_STOP=0 -c 'CREATE TEMP TABLE big (filler text)'`+strings.Repeat(insert, 70)+
		` -c "SELECT 'kept ' || count(*) FROM (SELECT FROM big LIMIT 10000) head" -c 'SELECT pg_sleep(3600)' >/tmp/load 2>&1 &`)
	defer g.run(t, endHolders)
	g.await(t, "grep -E 'kept|connection' /tmp/load")
	g.says(t, "sort -u /tmp/load", 0, "canceling statement", "kept 10000")

	grown, room := number(t, g, diskSize), number(t, g, l.room)
	t.Logf("grown from %d to %d MiB, with %d MiB left under the limit", proposed>>20, grown>>20, room>>20)
	if grown <= proposed || room < memoryLimit/40 || room > memoryLimit/4 {
		t.Error("growth should take most of the room, and leave some")
	}
	g.want(t, asApp+" -c 'SELECT count(*) FROM (SELECT generate_series(1, 10000) ORDER BY 1 DESC) sorted'", "10000")
	g.want(t, "grep -cE 'terminated by signal|out of memory|could not fork' /var/log/postgresql/*.log", "0")
	g.says(t, "journalctl -o cat -u "+watchUnit, 0, "cannot grow: memory is short under "+l.words)

	g.run(t, "systemctl stop "+watchUnit+"; mount -o remount,size=1G "+mountPoint)
	g.says(t, "pgtempest doctor -d erp", 0, "memory-risk", "the server has 640 MiB of memory", l.words)
}
