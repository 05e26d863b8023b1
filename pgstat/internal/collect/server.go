package collect

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// Server is the slow-changing facts that other readers need.
var Server = register(schedule.Rare, (*serverReader).read)

// ServerFacts are the server, and what it has.
type ServerFacts struct {
	pgstat.Server
	Databases []ListedDatabase
	// Pooled is set if the standing connection, which is to the database Standing, goes through a pooler.
	Pooled   bool
	Standing string

	byOID        map[uint32]ListedDatabase
	tablespaces  map[uint32]tablespace // all but pg_default and pg_global
	process      postmaster.Process
	whyNoProcess error
}

// A ListedDatabase is a row of pg_database.
type ListedDatabase struct {
	OID        uint32
	Name       string
	Encoding   string
	Tablespace uint32

	AllowsConnections, MayConnect bool
	// Builtin is set for a template that is of no interest unless somebody works in it.
	Builtin bool
}

// A database that DROP DATABASE has left half removed has a limit of -2.
const databasesSQL = `
	select oid, datname, pg_encoding_to_char(encoding), dattablespace,
	       datallowconn, coalesce(has_database_privilege(oid, 'connect'), false),
	       datistemplate and (datname = 'template1' or not datallowconn) or datconnlimit = -2
	from pg_database order by oid`

const tablespacesSQL = `select oid, spcname from pg_tablespace where oid >= 16384`

type tablespace struct {
	OID  uint32
	Name string
}

type serverReader struct{ last ServerFacts }

func (s *serverReader) read(ctx context.Context, r Run) (ServerFacts, error) {
	facts, err := connect.Ask(ctx, r, s.ask)
	if err == nil {
		s.last = facts
		r.Conns.OnHost.Store(!facts.Elsewhere())
	}
	return facts, err
}

func (s *serverReader) ask(ctx context.Context, conn *connect.Conn) (ServerFacts, error) {
	facts := ServerFacts{Pooled: conn.Pooled, Standing: conn.Database, process: s.last.process}
	row, err := connect.Row[struct {
		InRecovery bool
		Started    time.Time
		Backend    int
	}](ctx, conn, `select pg_is_in_recovery(), pg_postmaster_start_time(), pg_backend_pid()`)
	if err != nil {
		return facts, err
	}
	facts.Server = pgstat.Server{VersionNum: conn.VersionNum, InRecovery: row.InRecovery, Started: row.Started}
	if facts.process.PID == 0 || !s.last.Started.Equal(row.Started) {
		facts.process, facts.whyNoProcess = postmaster.OfBackend(row.Backend, row.Started)
	}
	if facts.Databases, err = connect.Rows[ListedDatabase](ctx, conn, databasesSQL); err != nil {
		return facts, err
	}
	tablespaces, err := connect.Rows[tablespace](ctx, conn, tablespacesSQL)
	facts.byOID = Index(facts.Databases, func(d ListedDatabase) uint32 { return d.OID })
	facts.tablespaces = Index(tablespaces, func(t tablespace) uint32 { return t.OID })
	return facts, err
}

// Elsewhere reports whether the server is on another host, or in a container.
func (f ServerFacts) Elsewhere() bool { return errors.Is(f.whyNoProcess, postmaster.ErrElsewhere) }

// database gives the oid in place of the name if the database is too new to be listed, or is gone.
func (f ServerFacts) database(oid uint32) sessions.Database {
	if d, ok := f.byOID[oid]; ok {
		return sessions.Database{Name: d.Name, Encoding: d.Encoding, Listed: true}
	}
	return sessions.Database{Name: "oid " + strconv.FormatUint(uint64(oid), 10)}
}
