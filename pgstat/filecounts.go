package pgstat

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A sizeReader measures the temp-table files, slot by slot.
type sizeReader struct {
	layout   *source[files.Layout]
	sessions *source[sessionList]
	counter  files.Counter
}

func (r *sizeReader) read(ctx context.Context, meter *pace.Meter) (files.Counts, error) {
	layout, err := r.layout.Require(ctx)
	if err != nil {
		r.counter.EndPause() // a server that comes back is counted at once
		return files.Counts{}, err
	}
	return r.counter.Count(ctx, meter, layout, forScan(r.sessions.Fresh()))
}

// A countReader only counts the files on disk, when there are so many that their sizes are read seldom.
type countReader struct {
	layout   *source[files.Layout]
	sizes    *source[files.Counts]
	interval func() time.Duration
	counter  files.Counter
}

func (r *countReader) read(ctx context.Context, meter *pace.Meter) (files.Counts, error) {
	layout, err := r.layout.Require(ctx)
	if err != nil {
		r.counter.EndPause()
		return files.Counts{}, err
	}
	sizes := r.sizes.Latest()
	if sizesKeepUp := time.Since(sizes.At) < (files.PauseAfter(sizes.Value.Files())+r.interval())*3/2; sizesKeepUp || layout.Unreachable != nil {
		return files.Counts{}, schedule.ErrNoNews
	}
	if sizes.Value.AreNearlyRight(layout) {
		return files.Counts{}, schedule.ErrNoNews
	}
	return r.counter.Count(ctx, meter, layout, files.Sessions{})
}

// A remoteCounter counts through SQL, for a server whose files cannot be read from here.
type remoteCounter struct {
	conns  *monitorConns
	server *source[serverFacts]
}

func (r remoteCounter) count(ctx context.Context, meter *pace.Meter, unreachable error) (counts files.Counts, err error) {
	facts, err := r.server.Require(ctx)
	if err != nil {
		return counts, err
	}
	hasTablespaces := len(facts.tablespaces) > 0
	err = r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		rights, err := files.RightsOf(ctx, conn)
		switch {
		case err != nil:
			return err
		case !rights.Read && hasTablespaces:
			return fmt.Errorf("%w; else only a superuser can tell RAM from disk", unreachable)
		case !rights.List:
			return fmt.Errorf("%w; else it %w", unreachable, missingGrant(conn, "EXECUTE ON FUNCTION "+files.ListingFunctions))
		}
		return nil
	})
	if err != nil {
		return counts, err
	}
	meter.End() // the query shows no progress, and has a timeout of its own
	err = r.conns.inDatabaseSlowly(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		counts, err = files.CountBySQL(ctx, conn, hasTablespaces)
		return err
	})
	return counts, err
}

type spillReader struct {
	conns    *monitorConns
	layout   *source[files.Layout]
	sessions *source[sessionList]
	counter  files.SpillCounter
}

func (r *spillReader) read(ctx context.Context, meter *pace.Meter) (spills files.Spills, err error) {
	layout, err := r.layout.Require(ctx)
	if err != nil {
		return spills, err
	}
	if layout.Unreachable == nil {
		return r.counter.Count(meter, layout, forScan(r.sessions.Fresh()))
	}
	connected := r.sessions.Fresh().Value.all
	err = r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		rights, err := files.RightsOf(ctx, conn)
		if err != nil || !rights.List && !rights.ListSpills {
			return cmp.Or(err, missingGrant(conn, "pg_monitor"))
		}
		spills, err = files.SpillsBySQL(ctx, conn, rights)
		return err
	})
	return spills.Attributed(connected), err
}
