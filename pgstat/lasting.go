package pgstat

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

// The catalog also knows of objects whose files a reboot has already wiped.
const lastingSQL = `
	select c.oid::regclass::text, c.reltablespace, c.relfilenode::text
	from pg_class c where c.reltablespace = any($1) and c.relpersistence <> 't'
	order by c.oid limit 20`

type lastingRelation struct {
	Name       string
	Tablespace uint32
	File       string
}

type lastingReader struct {
	monitor *Monitor
	due     time.Time
	files   int64 // how many lasting files there were at the last query
	found   bool
}

// read scans pg_class, which may be huge, so it mostly waits for a file to give it a reason.
func (r *lastingReader) read(ctx context.Context, meter *pace.Meter) ([]lastingRelation, error) {
	const firstScan, laterScans = time.Minute, 15 * time.Minute
	m := r.monitor
	disks, err := m.ramDisks.need(ctx)
	if err != nil || len(disks) == 0 {
		return nil, err
	}
	var files int64
	for _, dir := range m.ramFiles.soon().Value.dirs {
		files += dir.lastingFiles
	}
	if r.due.IsZero() && !m.config.Thorough {
		r.due = time.Now().Add(firstScan)
	}
	if files == r.files && !r.found && time.Now().Before(r.due) {
		return nil, nil
	}
	var tablespaces []uint32
	for _, disk := range disks {
		tablespaces = append(tablespaces, disk.tablespace)
	}
	var relations []lastingRelation
	err = m.links.inDatabase(ctx, m.links.slow, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		relations, err = connect.Rows[lastingRelation](ctx, conn, lastingSQL, tablespaces)
		return err
	})
	if err == nil {
		r.due, r.files, r.found = time.Now().Add(laterScans), files, len(relations) > 0
	}
	return relations, err
}

// lastingObjects joins three kinds of evidence: the watched database's catalog,
// databases that live in the tablespace, and the files of any database.
func lastingObjects(facts serverFacts, watched string, disks []ramDisk, relations []lastingRelation, dirs []*dirCensus) []LastingObject {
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
		if !slices.ContainsFunc(disks, func(d ramDisk) bool { return d.tablespace == dir.tablespace }) {
			continue
		}
		database := facts.databaseName(dir.database)
		if facts.databases[dir.database].Tablespace == dir.tablespace {
			objects = append(objects, LastingObject{database, "the whole database", dir.inRAM})
			continue
		}
		for _, file := range dir.lastingNames {
			if !strings.ContainsAny(file, "_.") && (database != watched || !named[file]) {
				objects = append(objects, LastingObject{database, "file " + file, dir.inRAM})
			}
		}
	}
	slices.SortStableFunc(objects, func(a, b LastingObject) int { return cmp.Compare(a.Database, b.Database) })
	return objects
}
