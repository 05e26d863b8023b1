package collect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// The temp-table files, measured slot by slot. Those in RAM are read apart, so that a huge or hung disk does not delay them.
var (
	RAMSizes  = register(schedule.Tick, (*sizeReader).inRAM)
	DiskSizes = register(schedule.Tick, (*sizeReader).onDisk)
	// diskCounts only counts the files on disk, when there are so many that their sizes are read seldom.
	diskCounts = register(schedule.Tick, (*sizeReader).countOnDisk)
)

type sizeReader struct {
	counter files.Counter
	few     bool // were found the last time
}

func (s *sizeReader) inRAM(ctx context.Context, r Run) (files.Counts, error) {
	s.counter.InRAM = true
	return s.measure(ctx, r)
}

func (s *sizeReader) onDisk(ctx context.Context, r Run) (files.Counts, error) {
	// Through SQL, one query gives the files in RAM too.
	s.counter.BySQL = func(unreachable error) (files.Counts, error) { return s.countBySQL(ctx, r, unreachable) }
	return s.measure(ctx, r)
}

func (s *sizeReader) measure(ctx context.Context, r Run) (files.Counts, error) {
	layout, err := Layout.Require(ctx, r)
	if err != nil {
		s.counter.EndPause() // a server that comes back is counted at once
		return files.Counts{}, err
	}
	// Files that are counted before the first list of sessions have no owners until the next count, which may be minutes away.
	if _, err := Sessions.Require(ctx, r); errors.Is(err, schedule.ErrNoNews) {
		return files.Counts{}, err
	}
	s.counter.Sizes = true
	return s.counter.Count(ctx, r.Meter, layout, sessionsForScan(r))
}

func (s *sizeReader) countOnDisk(ctx context.Context, r Run) (files.Counts, error) {
	layout, err := Layout.Require(ctx, r)
	if err != nil {
		s.counter.EndPause()
		return files.Counts{}, err
	}
	sizes := DiskSizes.Latest(r.Set)
	sizesKeepUp := time.Since(sizes.At) < (files.PauseAfter(sizes.Value.Files())+r.Interval())*3/2
	if sizesKeepUp || layout.Unreachable != nil || sizes.Value.IsCloseEnough(layout) {
		return files.Counts{}, schedule.ErrNoNews
	}
	return s.counter.Count(ctx, r.Meter, layout, files.Sessions{})
}

// countBySQL is for a server whose files cannot be read from here.
func (s *sizeReader) countBySQL(ctx context.Context, r Run, unreachable error) (counts files.Counts, err error) {
	facts, err := Server.Require(ctx, r)
	if err != nil {
		return counts, err
	}
	hasTablespaces := len(facts.tablespaces) > 0
	rights, err := connect.Ask(ctx, r, files.RightsOf)
	switch {
	case err != nil:
		return counts, err
	case !rights.Read && hasTablespaces:
		return counts, fmt.Errorf("%w; else only a superuser can tell RAM from disk", unreachable)
	case !rights.List:
		grant := conns.MissingGrant(r.Address.User, "EXECUTE ON FUNCTION "+files.ListingFunctions)
		return counts, fmt.Errorf("%w; else it %w", unreachable, grant)
	}
	count := func(ctx context.Context, conn *connect.Conn) (err error) {
		counts, err = files.CountBySQL(ctx, conn, hasTablespaces)
		return err
	}
	// A long count would hold up every other reading on the standing connection.
	const quickToCount = 10 * time.Millisecond
	began := r.Cost
	if s.few {
		err = r.Use(ctx, count)
	} else {
		err = r.QueryIn(ctx, facts.Standing, count)
	}
	s.few = err == nil && r.Cost-began < quickToCount
	return counts, err
}
