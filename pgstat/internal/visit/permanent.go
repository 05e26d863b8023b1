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
			a.Permanent.Value = append(
				slices.DeleteFunc(a.Permanent.Value, func(o pgstat.PermanentObject) bool { return o.Database == d.Name && o.Name == unnamed }),
				pgstat.PermanentObject{Database: d.Name, Name: relation.Name, InRAM: relation.InRAM})
		}
	})

const permanentSQL = `
	select c.oid::regclass::text, c.relfilenode::text, c.reltablespace = any($2::oid[])
	from pg_class c where c.reltablespace = any($1::oid[]) and c.relpersistence <> 't'
	order by c.oid limit 20`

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
	for _, dir := range collect.RAMSizes.Fresh(v.Run).Value.Dirs {
		if dir.Database == v.OID {
			count += dir.PermanentFiles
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
	relations, err := connect.Rows[permanentRelation](ctx, v, permanentSQL, tablespaces, inRAM)
	if err == nil {
		p.due, p.files, p.found = time.Now().Add(laterScans), count, len(relations) > 0
	}
	return relations, err
}
