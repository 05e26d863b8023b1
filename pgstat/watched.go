package pgstat

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A watchedDatabase is one of the databases of a monitor that covers them all. It has the same
// readers as a database that is watched alone, but they run only while it is visited.
type watchedDatabase struct {
	database
	readers atomic.Pointer[databaseReaders] // nil until the first visit
	last    atomic.Pointer[visit]
	gone    atomic.Bool

	visiting sync.Mutex
}

type databaseReaders struct {
	*sources
	schedule *schedule.Schedule
	conns    *monitorConns
}

// A visit is when a database was last read, and how large its catalogs were on the host then.
type visit struct {
	at           time.Time
	catalogBytes int64
}

// copyResults gives a database what its visits have read.
func (d *watchedDatabase) copyResults(to *Database) {
	if own := d.readers.Load(); own != nil {
		to.Churn, to.Catalogs, to.Clues = latest(&own.churn), latest(&own.catalogs), own.clues()
	}
}

// whyClosed returns why this role cannot connect to a database. It leaves out the name, so that many can share one reason.
func (d database) whyClosed(role string) error {
	switch {
	case !d.AllowsConnections:
		return errors.New(clue.Closed)
	case !d.MayConnect:
		return fmt.Errorf("role %s %s CONNECT", pgx.Identifier{role}.Sanitize(), clue.NeedsGrant)
	}
	return nil
}

// A depth is how closely a visit looks.
type depth int

const (
	// glance is for a quiet database whose catalogs the host shows to be small. It still looks for orphans.
	glance depth = iota
	ordinary
	thorough
)

// unlessGlancing leaves a reading out of a glance.
func unlessGlancing[T any](conns *monitorConns, read func(context.Context, *pace.Meter) (T, error)) func(context.Context, *pace.Meter) (T, error) {
	return func(ctx context.Context, meter *pace.Meter) (none T, _ error) {
		if conns.glancing {
			return none, schedule.ErrNoNews
		}
		return read(ctx, meter)
	}
}

// visit runs the readers that are due. With a connection given, it uses only that one, and closes it afterwards.
func (t *tour) visit(ctx context.Context, meter *pace.Meter, d *watchedDatabase, on *lazyConn, how depth) {
	d.visiting.Lock()
	defer d.visiting.Unlock()
	readers := d.readers.Load()
	if readers == nil {
		readers = &databaseReaders{&sources{clusterSources: t.sources}, t.schedule.Beside(), &monitorConns{serverConns: t.conns, database: d.Name}}
		config := t.config
		config.Thorough = how == thorough
		readers.planDatabase(readers.schedule, readers.conns, config, t.started)
		d.readers.Store(readers)
	}
	if readers.conns.borrowed = on; on != nil {
		defer on.keepOpen(d.Name)()
	}
	readers.conns.closed = d.whyClosed(t.role)
	read := func(glancing bool) {
		if readers.conns.glancing = glancing; t.config.once {
			readers.schedule.WakeAll()
		}
		readers.schedule.ReadDue(ctx, meter)
	}
	if read(how == glance); how == glance && readers.orphans.Latest().Problem != "" {
		read(false) // so that its other sections, too, say why the database cannot be read
	}
	d.last.Store(&visit{time.Now(), t.sources.catalogFiles.Latest().Value[d.OID]})

	if readers.catalogs.Latest().Problem != "" {
		d.gone.Store(t.isGone(ctx, meter, d.database))
	}
}

// isGone reports whether a database has been dropped or renamed since it was listed.
func (t *tour) isGone(ctx context.Context, meter *pace.Meter, d database) (gone bool) {
	// If the server does not answer, other sections say so.
	_ = t.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		gone, err = connect.Value[bool](ctx, conn,
			`select not exists (select from pg_database where oid = $1 and textsend(datname::text) = $2)`, d.OID, []byte(d.Name))
		return err
	})
	if gone {
		t.sources.server.Wake()
	}
	return gone
}
