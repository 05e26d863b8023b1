package autogrow

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A blocker stops a runaway that goes on after a cancel. It locks the tables that the runaway was filling,
// so that its next write waits, and is cancelled before it takes any room. Reading goes on.
// The blocker lets go as soon as the session wants anything else, such as to drop a table or to end.
type blocker struct {
	*Grower
	disk    *disk
	process *os.Process
	slot    int32

	orders chan holding   // whose written files are to be locked
	held   safedir.Limits // as of the last order
	ended  atomic.Bool
}

const (
	blockFor   = 10 * time.Second // after the last try to write
	standBy    = 2 * time.Second  // for the first order
	blockerLag = 50 * time.Millisecond
)

// tablesSQL finds the tables in schema $2 that have these files, as their own or as those of an index or of TOAST.
const tablesSQL = `
	select distinct t.oid, t.oid::regclass::text from pg_class f
	left join pg_index i on i.indexrelid = f.oid
	left join pg_depend toast on toast.classid = 'pg_class'::regclass and toast.objid = coalesce(i.indrelid, f.oid) and toast.deptype = 'i'
	join pg_class t on t.oid = coalesce(toast.refobjid, i.indrelid, f.oid)
	where f.reltablespace = any(array(select oid from pg_tablespace)) and f.relfilenode = any($1::oid[])
	  and t.relkind = 'r' and t.relnamespace = to_regnamespace($2)`

// waitersSQL reads pg_locks only when the runaway waits. It is true for each write of the runaway, and false for any other waiter.
const waitersSQL = `
	select pid = $1 and mode = 'RowExclusiveLock' from pg_locks
	where (select wait_event_type = 'Lock' from pg_stat_get_activity($1))
	  and not granted and relation = any($2::oid[]) and database = (select oid from pg_database where datname = current_database())`

func (b *blocker) order(h holding) {
	select {
	case b.orders <- h:
	default:
	}
}

func (b *blocker) run(ctx context.Context) {
	defer b.ended.Store(true)
	err := b.visit(ctx, b.disk.latest.Load(), b.block)
	if err == nil || ctx.Err() != nil {
		return
	}
	sleep(ctx, time.Second) // before the next blocker tries
	if len(b.orders) > 0 || b.held.Size > 0 {
		line := fmt.Sprintf("Cannot lock the tables that pid %d goes on filling, so it is only cancelled: %v", b.process.Pid, err)
		b.LogChange("block "+b.disk.path, line)
	}
}

// block holds its locks in a transaction, which the server ends if watch is suspended.
func (b *blocker) block(ctx context.Context, conn *connect.Conn) error {
	err := execAll(ctx, conn, "BEGIN ISOLATION LEVEL READ COMMITTED;", "SET LOCAL lock_timeout = '4s';")
	if err != nil {
		return err
	}
	var locked []uint32
	tick := time.Tick(blockerLag)
	for end := time.Now().Add(standBy); time.Now().Before(end) && b.disk.latest.Load().isLimited(); {
		select {
		case <-ctx.Done():
			return nil
		case order := <-b.orders:
			b.held, end = order.held, time.Now().Add(blockFor)
			locked, err = b.lock(ctx, conn, order.written, locked)
			if err != nil || len(locked) == 0 {
				return err
			}
		case <-tick:
			if len(locked) == 0 {
				continue
			}
			isWrite, err := connect.Values[bool](ctx, conn, waitersSQL, b.process.Pid, locked)
			if err != nil || slices.Contains(isWrite, false) {
				return err
			}
			if len(isWrite) > 0 && b.cancel(b.disk, b.process, b.held) {
				end = time.Now().Add(blockFor)
			}
		}
	}
	return nil
}

// lock queues behind the runaway's statement, and so gets each table at the moment that this is cancelled.
func (b *blocker) lock(ctx context.Context, conn *connect.Conn, files []file, locked []uint32) ([]uint32, error) {
	var nodes []uint32
	for _, f := range files {
		nodes = append(nodes, f.node)
	}
	tables, err := connect.Rows[struct {
		OID  uint32
		Name string
	}](ctx, conn, tablesSQL, nodes, fmt.Sprint("pg_temp_", b.slot))
	for _, table := range tables {
		if slices.Contains(locked, table.OID) {
			continue
		}
		statement := "LOCK TABLE ONLY " + table.Name + " IN SHARE MODE;"
		if err := execAll(ctx, conn, statement); err != nil {
			return nil, err
		}
		locked = append(locked, table.OID)
		title := fmt.Sprintf("Pid %d went on filling %s after a cancel, so its writes to that table are cancelled as they begin",
			b.process.Pid, table.Name)
		b.Journal(b.disk.latest.Load().event("block", state.Done, title, statement), "")
	}
	return locked, err
}
