package pgstat

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/pg/bloat"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// Catalogs have the same oids in every database, and their files are named after them until they are rewritten.
// The ranges of oids let indexes find them, however bloated the catalogs are.
const catalogRelationsSQL = `
	with tables as (select relname::text as catalog, unnest(array[oid, reltoastrelid]) oid from pg_class
	                where oid < 10000 and relkind = 'r' and not relisshared)
	select catalog, oid, false from tables where oid <> 0
	union all
	select catalog, indexrelid, true from tables join pg_index on indrelid = tables.oid and indrelid < 10000`

// catalogRelations are the tables and indexes of each catalog that a database has to itself, by its name.
type catalogRelations map[string][]files.Relation

type catalogRelationReader struct {
	conns  *monitorConns
	layout *source[files.Layout]
}

func (r catalogRelationReader) read(ctx context.Context, meter *pace.Meter) (catalogRelations, error) {
	if layout, err := r.layout.Require(ctx); err != nil || layout.Unreachable != nil {
		return nil, err
	}
	type row struct {
		Catalog string
		files.Relation
	}
	found := catalogRelations{}
	return found, r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) error {
		rows, err := connect.Rows[row](ctx, conn, catalogRelationsSQL)
		for _, row := range rows {
			found[row.Catalog] = append(found[row.Catalog], row.Relation)
		}
		return err
	})
}

func (c catalogRelations) churned() (relations []files.Relation) {
	for _, name := range bloat.Churned {
		relations = append(relations, c[name]...)
	}
	return relations
}

// areSmall reports whether the files prove that no catalog of a database is worth measuring.
func (c catalogRelations) areSmall(layout files.Layout, d database) bool {
	for _, relations := range c {
		if bytes, ok := layout.RelationBytes(d.OID, d.Tablespace, relations); !ok || bytes >= leastMeasured {
			return false
		}
	}
	return len(c) > 0
}
