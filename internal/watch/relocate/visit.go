package relocate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

const (
	// Every query of a table waits while its lock is asked for.
	lockTimeout = 200 * time.Millisecond
	// What is on disk is in no danger, which is no reason to lock it for longer than a moment.
	largestOnDisk = 64 << 20
)

var (
	errUncommitted = errors.New("the transaction that made it may still commit")
	errInUse       = errors.New("it is in use")
)

// visit returns nil once none of the directory's files needs another.
func (j *Job) visit(ctx context.Context, d *directory) error {
	guest, err := j.env.Guest(d.dataDir, connect.Purpose{Name: "relocate", LockTimeout: lockTimeout})
	if err != nil {
		return err
	}
	defer guest.Close()
	v := visit{Job: j, dir: d, port: guest.Port}
	err = guest.Ask(ctx, v.prepare)
	if err != nil || v.database == "" {
		return err
	}
	err = guest.Enter(ctx, v.database, v.moveAll)
	if err != nil || !v.uncommitted {
		return err
	}
	return errUncommitted
}

type visit struct {
	*Job
	dir  *directory
	port uint16

	tablespace  uint32
	database    string // empty if there is nothing to do there
	uncommitted bool
}

// A file is there before its row in pg_class can be seen, so this is asked before the rows are read.
// With track_activities off, a transaction shows no start.
const databaseSQL = `
	select datname, dattablespace = $2, pg_is_in_recovery(),
	       exists (select from pg_prepared_xacts where database = datname)
	       or exists (select from pg_stat_activity where datid = d.oid and (backend_xid is not null or state = 'active')
	                  and xact_start < clock_timestamp() - $3::float8 * interval '1 second' is not false and pid <> pg_backend_pid())
	from pg_database d where oid = $1`

func (v *visit) prepare(ctx context.Context, conn *connect.Conn) error {
	v.tablespace = tablespaceAt(v.dir.dataDir, v.dir.location)
	if v.tablespace == 0 {
		return nil
	}
	databases, err := connect.Rows[struct {
		Name                        string
		Whole, Standby, Uncommitted bool
	}](ctx, conn, databaseSQL, setup.OIDOf(v.dir.path), v.tablespace, time.Since(v.dir.lastNew).Seconds())
	switch {
	case err != nil || len(databases) == 0:
		return err
	case databases[0].Standby:
		return errors.New("this server is a standby, so it must be moved on the primary")
	case databases[0].Whole:
		v.env.LogChange("relocate "+databases[0].Name, fmt.Sprintf("The whole of database %s is in the tablespace for temp tables. "+
			"Move it with ALTER DATABASE ... SET TABLESPACE while nobody is connected to it", databases[0].Name))
		return nil
	}
	v.database, v.uncommitted = databases[0].Name, databases[0].Uncommitted
	return nil
}

// tablespaceAt returns the oid of the server's tablespace at a location, or zero.
func tablespaceAt(dataDir, location string) uint32 {
	links, _ := os.ReadDir(filepath.Join(dataDir, "pg_tblspc")) // then it has none
	for _, link := range links {
		if postmaster.SameFile(filepath.Join(dataDir, "pg_tblspc", link.Name()), location) {
			return setup.OIDOf(link.Name())
		}
	}
	return 0
}

func (v *visit) moveAll(ctx context.Context, conn *connect.Conn) error {
	const noFile = 0 // a partitioned table or index, which would hand the tablespace to each new partition
	strays, err := guard.Strays(ctx, conn, v.tablespace, append(v.dir.suspects(), noFile)...)
	for _, stray := range strays {
		failure := v.move(ctx, conn, stray)
		if connect.HasCode(failure, connect.LockNotAvailable) {
			failure = errInUse
		}
		if failure != nil && !errors.Is(err, errInUse) { // which brings the next visit soonest
			err = fmt.Errorf("%s in database %s: %w", stray.Name, v.database, failure)
		}
	}
	if err != nil || v.uncommitted {
		return err
	}
	return v.reportOrphans(ctx, conn)
}

// reportOrphans names the files of transactions that a crash cut short. The server never removes
// them, and nor does watch: another server that shares the location could have such a file too.
func (v *visit) reportOrphans(ctx context.Context, conn *connect.Conn) error {
	const unownedSQL = `select unnest($2::oid[]) except select relfilenode from pg_class where reltablespace = $1 and relfilenode = any($2)`
	nodes, err := connect.Values[uint32](ctx, conn, unownedSQL, v.tablespace, v.dir.suspects())
	for _, node := range nodes {
		path := filepath.Join(v.dir.path, fmt.Sprint(node))
		info, err := os.Lstat(path)
		if err == nil && info.Size() > 0 && v.dir.inRAM() { // an empty one goes at the next checkpoint
			v.env.LogChange("relocate "+path, fmt.Sprintf("%s belongs to no table of database %s, as after a crash in a transaction. "+
				"It keeps the RAM disk from being unmounted. If no other server uses this directory, run CHECKPOINT and delete the file",
				path, v.database))
		}
	}
	return err
}

func (v *visit) move(ctx context.Context, conn *connect.Conn, stray guard.Stray) error {
	if stray.Building {
		return errInUse
	}
	found, err := connect.Row[struct {
		Size    int64
		Catalog string // a file in the database's own tablespace
	}](ctx, conn, `select pg_table_size($1::text::regclass), pg_relation_filepath('pg_class')`, stray.Name)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s in database %s", stray.Name, v.database)
	if !v.dir.inRAM() && found.Size > largestOnDisk {
		v.env.LogChange("relocate "+name, fmt.Sprintf("%s is in the tablespace for temp tables, but safe on disk. "+
			"Moving its %s would lock it, so choose a time for: %s", name, units.Bytes(found.Size), stray.Statement))
		return nil
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(filepath.Join(v.dir.dataDir, found.Catalog), &disk); err != nil {
		return err
	}
	if int64(disk.Bavail)*disk.Bsize < 2*found.Size { // the copy, and its WAL
		return errors.New("the disk of the database has no room for it")
	}
	if err := stray.Move(ctx, conn); err != nil {
		return err
	}
	v.env.Journal(state.Event{
		DataDir: v.dir.dataDir, Port: v.port, Step: "relocate", Outcome: state.Done, Commands: []string{stray.Statement},
		Title: fmt.Sprintf("Moved %s (%s) out of the tablespace for temp tables", name, units.Bytes(found.Size)),
	}, "")
	return nil
}
