package pgstat

import (
	"cmp"
	"context"
	"time"

	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// A catalogFileReader measures the churned catalogs of every database from the host, with no connection to them.
// A database is missing from its result if a catalog has been rewritten.
type catalogFileReader struct {
	relations *source[catalogRelations]
	server    *source[serverFacts]
	layout    *source[files.Layout]
	writes    *source[databaseWrites]

	sizes    map[uint32]int64
	measured map[uint32]time.Time
}

func (r *catalogFileReader) read(ctx context.Context, meter *pace.Meter) (map[uint32]int64, error) {
	layout, err := r.layout.Require(ctx)
	if err != nil || layout.Unreachable != nil {
		return nil, err
	}
	facts, err := r.server.Require(ctx)
	relations, errRelations := r.relations.Require(ctx)
	if err = cmp.Or(err, errRelations); err != nil || len(relations) == 0 {
		return nil, err
	}
	churned := relations.churned()
	writes, sizes, measured := r.writes.Fresh(), map[uint32]int64{}, map[uint32]time.Time{}
	meter.OnThread(func() {
		for _, d := range facts.databases {
			// Vacuum, and replay on a standby, change the files and count no rows.
			const longestRest = 2 * time.Minute
			size, ok := r.sizes[d.OID]
			last := r.measured[d.OID]
			if meter.Asked || time.Since(last) > longestRest || writes.Value[d.OID].at.After(last) {
				size, ok = layout.RelationBytes(d.OID, d.Tablespace, churned)
				last = time.Now()
				meter.Progress()
			}
			if measured[d.OID] = last; ok {
				sizes[d.OID] = size
			}
		}
	})
	r.sizes, r.measured = sizes, measured
	return sizes, nil
}
