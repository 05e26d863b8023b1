package visit

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A database is the readings of one database, from its first visit on.
type database struct {
	collect.ListedDatabase
	set     *collect.Set
	sources []source

	// These belong to the visit that is under way.
	conn       *connect.Conn
	notEntered error
	// quiet is set if nobody has worked there, and its files prove that its catalogs are small. Only orphans are left to look for.
	quiet   bool
	isFocus bool
}

func newDatabase(set *collect.Set, listed collect.ListedDatabase, accounts []*schedule.Account) *database {
	d := &database{ListedDatabase: listed, set: set}
	for i, start := range starters {
		d.sources = append(d.sources, start(d, accounts[i]))
	}
	return d
}

// visit enters the database by a name, makes the readings that are due, and leaves. If it cannot enter, they say why.
func (d *database) visit(ctx context.Context, meter *schedule.Meter, name string) error {
	read := func(ctx context.Context) {
		for _, s := range d.sources {
			s.ReadIfDue(ctx)
		}
	}
	if meter.Effort >= pgstat.Complete {
		for _, s := range d.sources {
			s.Urge(meter.Effort)
		}
	}
	err, entered := whyClosed(d.ListedDatabase, d.set.Address.User), false
	if err == nil {
		err = d.set.Conns.Visit(ctx, meter, name, func(ctx context.Context, conn *connect.Conn) error {
			d.conn, d.notEntered, entered = conn, nil, true
			read(ctx)
			if conn.IsClosed() {
				return connect.ErrLost
			}
			return d.notEntered
		})
	}
	if !entered {
		d.notEntered, d.quiet = err, false
		read(ctx)
	}
	d.conn = nil
	return err
}

// whyClosed returns why this role cannot connect. It leaves out the name, so that many databases can share one reason.
func whyClosed(d collect.ListedDatabase, role string) error {
	switch {
	case !d.AllowsConnections:
		return pgstat.ErrClosed
	case !d.MayConnect:
		return &pgstat.Reason{Kind: pgstat.NeedsGrant, Text: "role " + pgx.Identifier{role}.Sanitize() + " needs GRANT CONNECT"}
	}
	return nil
}
