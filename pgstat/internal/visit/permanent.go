package visit

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// This names the permanent objects whose files the host has found. The catalog also knows of those whose files a reboot has wiped.
var _ = register(schedule.Tick, (*permanentReader).read).
	publish(func(a *collect.Assembly, d *pgstat.Database, r pgstat.Reading[[]permanentRelation]) {
		for _, relation := range r.Value {
			unnamed := collect.UnnamedObject(relation.File)
			a.Permanent.Value = slices.DeleteFunc(a.Permanent.Value, func(o pgstat.PermanentObject) bool {
				return o.Database == d.Name && o.Name == unnamed
			})
			if relation.Name != "" {
				a.Permanent.Value = append(a.Permanent.Value, pgstat.PermanentObject{Database: d.Name, Name: relation.Name, InRAM: relation.InRAM})
			}
		}
	})

// A file that the catalog does not know yet may belong to an open transaction: an index that the guard
// has moved keeps its old file until the commit. It has no name here, and is looked at again.
const permanentSQL = `
	with named as (
		select c.oid::regclass::text, c.relfilenode::text as file, c.reltablespace = any($2::oid[])
		from pg_class c where c.reltablespace = any($1::oid[]) and c.relpersistence <> 't'
		order by c.oid limit 20)
	select * from named
	union all
	select '', file, true from unnest($3::text[]) file
	where not exists (select from named)
	  and exists (select from pg_stat_activity where datname = current_database() and backend_xid is not null)`

type permanentRelation struct {
	Name, File string
	InRAM      bool
}

type permanentReader struct {
	due   time.Time
	files int64 // how many permanent files it had in RAM at the last query
	found bool
}

// read scans pg_class, which may be huge, so it does that seldom unless the permanent files in RAM change.
func (p *permanentReader) read(ctx context.Context, v Visit) ([]permanentRelation, error) {
	const firstScan, laterScans = time.Minute, 15 * time.Minute
	disks := collect.RAMDisks.Fresh(v.Run).OrZero()
	if len(disks) == 0 {
		return nil, nil
	}
	var count int64
	var files []string
	for _, dir := range collect.RAMSizes.Fresh(v.Run).Value.Dirs {
		if dir.Database == v.OID {
			count += dir.PermanentFiles
			files = append(files, dir.PermanentNames...)
		}
	}
	if p.due.IsZero() && v.Effort < pgstat.Thorough {
		p.due = time.Now().Add(firstScan)
	}
	if count == p.files && !p.found && time.Now().Before(p.due) {
		return nil, nil
	}
	var tablespaces []uint32
	for _, disk := range disks {
		tablespaces = append(tablespaces, disk.TablespaceOID)
	}
	inRAM := append([]uint32{0}, collect.TablespacesInRAM(disks, v.OID)...) // a nil list would be null
	relations, err := connect.Rows[permanentRelation](ctx, v, permanentSQL, tablespaces, inRAM, files)
	if err == nil {
		p.due, p.files, p.found = time.Now().Add(laterScans), count, len(relations) > 0
	}
	return relations, err
}
