// Package bloat estimates the size that VACUUM FULL would give a system catalog
// and its indexes. It measures the live rows, because the statistics of a
// catalog under churn are far off. Tests hold it within a fifth, or one page, of the real size.
package bloat

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// CatalogsSQL is the rows of pg_class for the catalogs. The limit is never reached. It keeps the planner to the
// index, which it would otherwise pass over in a bloated pg_class whose statistics are from before the bloat.
const CatalogsSQL = `(select * from (select * from pg_class where oid < 10000 order by oid limit 1000) builtin where relkind = 'r')`

// A Relation is a table, with its TOAST, or an index.
type Relation struct {
	Name           string
	Bytes, Compact int64
}

// An Estimate is a catalog's table followed by its indexes.
type Estimate struct {
	Relations []Relation
	Sampled   bool // only some of the pages were read
}

// Whole is a limit for [Measure] that is high enough to read almost any catalog in full.
const Whole = 2 << 30

type table struct {
	HeapBytes, Bytes, BlockSize int64
	Readable                    bool
	Toast                       string // empty if it has none
	ToastBytes                  int64
	ToastReadable               bool
}

type index struct {
	Name    string
	Bytes   int64
	Unique  bool
	Columns []string
	Widths  []int64 // zero for a name, which an index stores as a C string, and negative if it varies
}

const tableSQL = `
	select pg_relation_size(oid), pg_table_size(oid), current_setting('block_size')::int8,
	       has_table_privilege(oid, 'select'), coalesce(nullif(reltoastrelid, 0)::regclass::text, ''),
	       coalesce(pg_relation_size(reltoastrelid), 0),
	       coalesce(has_schema_privilege('pg_toast', 'usage') and has_table_privilege(reltoastrelid, 'select'), false)
	from pg_class where oid = $1::text::regclass`

const indexesSQL = `
	select indexrelid::regclass::text, pg_relation_size(indexrelid), indisunique,
	       array_agg(attname::text order by place),
	       array_agg(case when atttypid = 'name'::regtype then 0 else attlen end::int8 order by place)
	from pg_index, unnest(indkey::int2[]) with ordinality key(attnum, place), pg_attribute a
	where indrelid = $1::text::regclass and a.attrelid = indrelid and a.attnum = key.attnum
	group by indexrelid, indisunique order by indexrelid`

// Measure scans a catalog once, or an even sample of about limit bytes of it.
// The estimate is empty if this role may not read the catalog.
func Measure(ctx context.Context, conn *connect.Conn, catalog string, limit int64) (Estimate, error) {
	qualified := pgx.Identifier{"pg_catalog", catalog}.Sanitize()
	t, err := connect.Row[table](ctx, conn, tableSQL, qualified)
	if err != nil || !t.Readable {
		return Estimate{}, err
	}
	indexes, err := connect.Rows[index](ctx, conn, indexesSQL, qualified)
	if err != nil {
		return Estimate{}, err
	}
	s := scan{table: t, indexes: indexes, fraction: min(1, float64(limit)/float64(t.HeapBytes+1)), versionNum: conn.VersionNum}
	sums, err := connect.Row[totals](ctx, conn, s.sql(qualified))
	if err != nil {
		return Estimate{}, err
	}
	compact := s.tableBytes(sums)
	if s.fraction < 1 && t.ToastBytes > compact {
		// A few rows may own most of the TOAST table, and the sample may have missed them.
		live, err := t.liveToast(ctx, conn, limit)
		if err != nil {
			return Estimate{}, err
		}
		compact = max(compact, live)
	}
	estimate := Estimate{Relations: []Relation{{catalog, t.Bytes, compact}}, Sampled: s.fraction < 1}
	for i, index := range indexes {
		estimate.Relations = append(estimate.Relations,
			Relation{index.Name, index.Bytes, s.indexBytes(sums.Rows, sums.Keys[i], sums.KeyBytes[i])})
	}
	return estimate, nil
}

// liveToast estimates the live bytes of the TOAST table. All count as live if this role may not read it.
func (t table) liveToast(ctx context.Context, conn *connect.Conn, limit int64) (int64, error) {
	if !t.ToastReadable {
		return t.ToastBytes, nil
	}
	fraction := min(1, float64(limit)/float64(t.ToastBytes))
	bytes, err := connect.Value[float64](ctx, conn,
		fmt.Sprintf("select %s::float8 from %s t%s", stored("pg_column_size(t.*)"), t.Toast, sample(fraction)))
	return int64(bytes / fraction), err
}

func sample(fraction float64) string {
	if fraction == 1 {
		return ""
	}
	return fmt.Sprintf(" tablesample system (%f) repeatable (0)", 100*fraction)
}

type scan struct {
	table
	indexes    []index
	fraction   float64
	versionNum int
}

// totals sum up the rows that were read. Keys and KeyBytes have an element for each
// index: its distinct keys, and the size of its entries.
type totals struct {
	Rows, RowBytes float64
	Keys, KeyBytes []float64
}

// The layout of pages, from PostgreSQL's storage documentation.
const (
	pageHeader, btreeFooter = 24, 16
	linePointer, rowPointer = 4, 6
	indexEntryHeader        = 8
	leafFill                = 0.9
	// A built index repeats a key after this many row pointers.
	pointersPerKey = 130
	// A longer row goes to TOAST, in chunks of this size.
	toastChunk = 2000
)

func (s scan) sql(qualified string) string {
	// Only a sample of the distinct keys is counted, which keeps the sort within work_mem.
	oneIn := 1 + int64(float64(s.HeapBytes)*s.fraction)>>23
	var keys, keyBytes []string
	for _, index := range s.indexes {
		width, columns := fmt.Sprint(indexEntryHeader), make([]string, len(index.Columns))
		for i, name := range index.Columns {
			columns[i] = pgx.Identifier{name}.Sanitize()
			switch w := index.Widths[i]; {
			case w > 0:
				width = fmt.Sprintf("%s + %d", aligned(width, w), w)
			case w < 0:
				width += fmt.Sprintf(" + pg_column_size(%s)", columns[i])
			default:
				width += fmt.Sprintf(" + octet_length(%s::text) + 1", columns[i])
			}
		}
		keyBytes = append(keyBytes, stored(width))
		if index.Unique || s.versionNum < 150000 { // catalogs' indexes are deduplicated from 15
			keys = append(keys, "count(*)")
		} else {
			hash := fmt.Sprintf("hashtext(concat_ws(' ', %s))", strings.Join(columns, ", "))
			keys = append(keys, fmt.Sprintf("%d * count(distinct %s) filter (where %[2]s %% %[1]d = 0)", oneIn, hash))
		}
	}
	from := qualified + " t" + sample(s.fraction)
	return fmt.Sprintf("select count(*)::float8, %s::float8, array[%s]::float8[], array[%s]::float8[] from %s",
		stored("pg_column_size(t.*)"), strings.Join(keys, ", "), strings.Join(keyBytes, ", "), from)
}

func aligned(width string, to int64) string {
	return fmt.Sprintf("(%s + %d) / %d * %[3]d", width, to-1, to)
}

// stored returns SQL for the space that items of a width take on their pages.
func stored(width string) string {
	return fmt.Sprintf("coalesce(sum(%s + %d), 0)", aligned(width, 8), linePointer)
}

func (s scan) tableBytes(sums totals) int64 {
	halfRow := min(sums.RowBytes/max(1, sums.Rows), toastChunk) / 2 // what is left over on a page
	pages := math.Ceil(sums.RowBytes / s.fraction / (float64(s.BlockSize-pageHeader) - halfRow))
	if s.Toast != "" {
		pages++ // the TOAST index is never empty
	}
	return int64(max(1, pages)) * s.BlockSize
}

func (s scan) indexBytes(rows, keys, entryBytes float64) int64 {
	entry := entryBytes / max(1, rows)
	keys = min(keys, rows)
	repeats := rows - keys
	// Rows with the same key share a list of pointers, which also needs the first row's
	// pointer and padding. About every second repeat starts a new list.
	lists := min(keys, repeats/2)
	bytes := (keys+repeats/pointersPerKey)*entry + repeats*rowPointer + lists*(rowPointer+3)

	room := leafFill * float64(s.BlockSize-pageHeader-btreeFooter)
	pages := max(1, math.Ceil(bytes/s.fraction/room))
	if pages > 1 {
		pages += math.Ceil(pages * entry / room) // the level above
	}
	return int64(pages+1) * s.BlockSize // with the meta page
}

// Churned are the catalogs that get rows for every temp table that is created, truncated or analyzed.
var Churned = []string{
	"pg_class", "pg_attribute", "pg_depend", "pg_statistic", "pg_type", "pg_index", "pg_constraint", "pg_attrdef", "pg_shdepend",
}
