package pgstat

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// serverFacts are the slow-changing things that other readers need.
type serverFacts struct {
	Server
	databases   map[uint32]database
	tablespaces map[uint32]tablespace // all but pg_default and pg_global

	process      postmaster.Process
	whyNoProcess error
}

type database struct {
	OID        uint32
	Name       string
	Encoding   string
	Tablespace uint32

	AllowsConnections, MayConnect bool
	// Builtin is set for a template that is of no interest unless somebody works in it.
	Builtin bool
	Old     bool // some table of it is overdue for freezing
}

// A database that DROP DATABASE has left half removed has a limit of -2.
const databasesSQL = `
	select oid, datname, pg_encoding_to_char(encoding), dattablespace,
	       datallowconn, coalesce(has_database_privilege(oid, 'connect'), false),
	       datistemplate and (datname = 'template1' or not datallowconn) or datconnlimit = -2, ` + databaseIsOldSQL + `
	from pg_database`

type tablespace struct {
	OID      uint32
	Name     string
	Location string
}

type serverReader struct {
	conns *monitorConns
	last  serverFacts
}

func (r *serverReader) read(ctx context.Context, meter *pace.Meter) (serverFacts, error) {
	var facts serverFacts
	err := r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		row, err := connect.Row[struct {
			InRecovery bool
			Started    time.Time
			Backend    int
		}](ctx, conn, `select pg_is_in_recovery(), pg_postmaster_start_time(), pg_backend_pid()`)
		if err != nil {
			return err
		}
		facts.Server = Server{conn.VersionNum, row.InRecovery, row.Started}
		if last := r.last; last.process.PID != 0 && last.Started.Equal(row.Started) {
			facts.process = last.process
		} else {
			facts.process, facts.whyNoProcess = postmaster.OfBackend(row.Backend, row.Started)
		}

		databases, err := connect.Rows[database](ctx, conn, databasesSQL)
		if err != nil {
			return err
		}
		tablespaces, err := connect.Rows[tablespace](ctx, conn,
			`select oid, spcname, pg_tablespace_location(oid) from pg_tablespace where oid >= 16384`)
		facts.databases = index(databases, func(d database) uint32 { return d.OID })
		facts.tablespaces = index(tablespaces, func(t tablespace) uint32 { return t.OID })
		return err
	})
	if err == nil {
		r.last = facts
	}
	return facts, err
}

func isLocal(server schedule.Result[serverFacts]) bool {
	return !server.At.IsZero() && !server.Value.elsewhere()
}

func (f serverFacts) elsewhere() bool { return errors.Is(f.whyNoProcess, postmaster.ErrElsewhere) }

// databaseName gives the oid in place of the name if the database is too new to be listed, or is gone.
func (f serverFacts) databaseName(oid uint32) string {
	if d, ok := f.databases[oid]; ok {
		return d.Name
	}
	return "oid " + strconv.FormatUint(uint64(oid), 10)
}

func missingGrant(conn *connect.Conn, grant string) error {
	return fmt.Errorf(clue.NeedsGrant+" %s TO %s", grant, pgx.Identifier{conn.User}.Sanitize())
}

func index[K comparable, V any](values []V, key func(V) K) map[K]V {
	indexed := make(map[K]V, len(values))
	for _, value := range values {
		indexed[key(value)] = value
	}
	return indexed
}
