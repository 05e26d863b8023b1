package pgstat

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// The catalog also knows of objects whose files a reboot has already wiped.
const permanentSQL = `
	select c.oid::regclass::text, c.reltablespace, c.relfilenode::text
	from pg_class c where c.reltablespace = any($1) and c.relpersistence <> 't'
	order by c.oid limit 20`

type permanentRelation struct {
	Name       string
	Tablespace uint32
	File       string
}

type permanentReader struct {
	conns    *monitorConns
	ramDisks *source[[]ramDisk]
	ramSizes *source[files.Counts]
	thorough bool

	due   time.Time
	files int64 // how many permanent files were in RAM at the last query
	found bool
}

// read scans pg_class, which may be huge, so it does that seldom unless the permanent files in RAM change.
func (r *permanentReader) read(ctx context.Context, meter *pace.Meter) ([]permanentRelation, error) {
	const firstScan, laterScans = time.Minute, 15 * time.Minute
	disks, err := r.ramDisks.Require(ctx)
	if err != nil || len(disks) == 0 {
		return nil, err
	}
	var count int64
	for _, dir := range r.ramSizes.Fresh().Value.Dirs {
		count += dir.PermanentFiles
	}
	if r.due.IsZero() && !r.thorough {
		r.due = time.Now().Add(firstScan)
	}
	if count == r.files && !r.found && time.Now().Before(r.due) {
		return nil, nil
	}
	var tablespaces []uint32
	for _, disk := range disks {
		tablespaces = append(tablespaces, disk.tablespace)
	}
	var relations []permanentRelation
	err = r.conns.inDatabaseSlowly(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		relations, err = connect.Rows[permanentRelation](ctx, conn, permanentSQL, tablespaces)
		return err
	})
	if err == nil {
		r.due, r.files, r.found = time.Now().Add(laterScans), count, len(relations) > 0
	}
	return relations, err
}

// permanentObjects joins three kinds of evidence: the watched database's catalog,
// databases that live in the tablespace, and the files of any database.
func permanentObjects(facts serverFacts, watched string, disks []ramDisk, relations []permanentRelation, dirs []*files.Dir) []LastingObject {
	var objects []LastingObject
	named := map[string]bool{}
	for _, relation := range relations {
		inRAM := slices.ContainsFunc(disks, func(d ramDisk) bool {
			return d.tablespace == relation.Tablespace && (d.database == 0 || d.Database == watched)
		})
		objects = append(objects, LastingObject{watched, relation.Name, inRAM})
		named[relation.File] = true
	}
	for _, dir := range dirs {
		if !slices.ContainsFunc(disks, func(d ramDisk) bool { return d.tablespace == dir.Tablespace }) {
			continue
		}
		database := facts.databaseName(dir.Database)
		if facts.databases[dir.Database].Tablespace == dir.Tablespace {
			objects = append(objects, LastingObject{database, clue.WholeDatabase, dir.InRAM})
			continue
		}
		for _, file := range dir.PermanentNames {
			if !strings.ContainsAny(file, "_.") && (database != watched || !named[file]) {
				objects = append(objects, LastingObject{database, "file " + file, dir.InRAM})
			}
		}
	}
	slices.SortStableFunc(objects, func(a, b LastingObject) int { return cmp.Compare(a.Database, b.Database) })
	return objects
}
