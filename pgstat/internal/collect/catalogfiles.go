package collect

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// CatalogFiles are the catalogs of every database, measured from the host with no connection to them.
// A database is left out if one of its churned catalogs has been rewritten.
var CatalogFiles = register(schedule.Slow, (*catalogFileReader).read)

// Catalogs have the same oids in every database, and their files are named after them until they are rewritten.
const catalogRelationsSQL = `
	with tables as (select relname::text as catalog, oid as heap, unnest(array[oid, reltoastrelid]) oid
	                from ` + bloat.CatalogsSQL + ` c where not relisshared)
	select catalog, oid, is_index
	from (select catalog, heap, oid, false is_index from tables where oid <> 0
	      union all
	      select catalog, heap, indexrelid, true
	      from tables, lateral (select indexrelid from pg_index where indrelid = tables.oid offset 0) i) relation
	order by oid <> heap`

// CatalogSizes are those of one database's own catalogs that temp tables bloat.
type CatalogSizes struct {
	Catalogs []pgstat.Catalog // with only their names and sizes
	Bytes    int64
	Measured time.Time
}

// CatalogFileSizes are the [CatalogSizes] by the databases' oids.
type CatalogFileSizes struct {
	ByDatabase map[uint32]CatalogSizes
	relations  map[string][]files.Relation // by catalog
	layout     files.Layout
}

// AllUnder reports whether the files prove that every catalog of a database is smaller than a size.
func (s CatalogFileSizes) AllUnder(d ListedDatabase, size int64) bool {
	for _, relations := range s.relations {
		if _, bytes, ok := s.layout.RelationBytes(d.OID, d.Tablespace, relations); !ok || bytes >= size {
			return false
		}
	}
	return len(s.relations) > 0
}

type catalogFileReader struct{ last CatalogFileSizes }

func (c *catalogFileReader) read(ctx context.Context, r Run) (sizes CatalogFileSizes, err error) {
	layout, err := Layout.Require(ctx, r)
	if err != nil || layout.Unreachable != nil {
		return sizes, err
	}
	facts, err := Server.Require(ctx, r)
	if err != nil {
		return sizes, err
	}
	sizes = CatalogFileSizes{make(map[uint32]CatalogSizes, len(facts.Databases)), c.last.relations, layout}
	if layout.Process != c.last.layout.Process {
		if sizes.relations, err = readCatalogRelations(ctx, r); err != nil {
			return sizes, err
		}
	}
	writes := Writes.Fresh(r).Value
	r.OnThread(func() {
		for _, d := range facts.Databases {
			// Vacuum, and replay on a standby, change the files and count no rows.
			const longestRest = 2 * time.Minute
			its, ok := c.last.ByDatabase[d.OID]
			if r.Effort >= pgstat.Complete || time.Since(its.Measured) > longestRest || writes[d.OID].At.After(its.Measured) {
				its, ok = sizes.measure(d)
				r.Progress()
			}
			if ok {
				sizes.ByDatabase[d.OID] = its
			}
		}
	})
	c.last = sizes
	return sizes, nil
}

func (s CatalogFileSizes) measure(d ListedDatabase) (sizes CatalogSizes, ok bool) {
	for _, name := range bloat.Churned {
		relations, isOwn := s.relations[name]
		if !isOwn {
			continue
		}
		heap, bytes, ok := s.layout.RelationBytes(d.OID, d.Tablespace, relations)
		if !ok {
			return CatalogSizes{}, false
		}
		sizes.Catalogs = append(sizes.Catalogs, pgstat.Catalog{Name: name, HeapBytes: heap, Bytes: bytes})
		sizes.Bytes += bytes
	}
	sizes.Measured = time.Now()
	return sizes, true
}

func readCatalogRelations(ctx context.Context, r Run) (map[string][]files.Relation, error) {
	rows, err := connect.Rows[struct {
		Catalog string
		files.Relation
	}](ctx, r, catalogRelationsSQL)
	found := map[string][]files.Relation{}
	for _, row := range rows {
		found[row.Catalog] = append(found[row.Catalog], row.Relation)
	}
	return found, err
}
