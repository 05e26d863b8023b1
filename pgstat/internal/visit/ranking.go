package visit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// freshCatalogs is about the size of the churned catalogs in a new database.
const freshCatalogs = 2 * units.MiB

// wasted is the space in the catalogs that are over twice their true size.
func wasted(d *pgstat.Database) (bytes int64) {
	for _, b := range d.Bloat.OrZero() {
		if b.Bytes >= 2*b.Compact {
			bytes += b.Bytes - b.Compact
		}
	}
	return bytes
}

// trouble weighs a database's symptoms. Each part is about 1 at the level that gives a warning.
func trouble(d *pgstat.Database) float64 {
	if d.CatalogLock != nil {
		return math.MaxFloat32
	}
	bloat := float64(max(0, d.CatalogBytes.Value-freshCatalogs)) / float64(64*units.MiB) // large catalogs may be honest
	if d.Bloat.Known() {
		bloat = float64(wasted(d)) / float64(16*units.MiB)
	}
	forgotten := float64(d.Orphans.OrZero().Tables) + float64(len(d.OldTables.OrZero()))
	// Bloat is never urgent, so it does not outrank a storm.
	return d.Churn.OrZero().PerSecond()/100 + math.Log2(1+bloat)/2 + min(1, forgotten) +
		float64(d.TempBytes.Value.Total())/float64(256*units.MiB) + float64(d.TempFiles.Value.Total())/50_000
}

// A tier is the first key of the ranking.
type tier int

const (
	quiet tier = iota // these go by their symptoms, and all others by their server time
	busy
	atRisk
	locked
)

// rank returns the keys of the ranking.
func (c *candidate) rank() (tier, float64) {
	const leastBusy = 0.05 // sessions
	switch sessions := c.Busy.OrZero(); {
	case c.CatalogLock != nil:
		return locked, sessions
	case c.trouble >= nearRisk:
		return atRisk, sessions
	case sessions >= leastBusy:
		return busy, sessions
	}
	return quiet, c.trouble
}

// nearRisk is the trouble of a near risk. No symptom comes close to it.
const nearRisk = 1e6

// hasNearRisk reports whether a database may soon lose data, or fail to write.
func hasNearRisk(s *pgstat.Snapshot, d *pgstat.Database) bool {
	const nearlyFull, soon, nearWraparound = 0.9, 10 * time.Minute, 1_000_000_000
	fills := func(disk pgstat.RAMDisk) bool {
		full := max(units.Share(disk.UsedBytes, disk.SizeBytes), units.Share(disk.InodesUsed, disk.Inodes)) >= nearlyFull
		return disk.Database == d.Name && (full || disk.FullIn > 0 && disk.FullIn <= soon && !disk.Burst)
	}
	inRAM := func(o pgstat.PermanentObject) bool { return o.Database == d.Name && o.InRAM }
	old := func(t pgstat.OldTable) bool { return max(t.XIDAge, t.MultiXactAge) >= nearWraparound }
	return slices.ContainsFunc(s.RAMDisks.OrZero(), fills) || slices.ContainsFunc(s.Permanent.OrZero(), inRAM) ||
		slices.ContainsFunc(d.OldTables.OrZero(), old) || d.Orphans.OrZero().XIDAge >= nearWraparound
}

func worstFirst(a, b *candidate) int {
	aTier, aSize := a.rank()
	bTier, bSize := b.rank()
	return cmp.Or(cmp.Compare(bTier, aTier), cmp.Compare(bSize, aSize), cmp.Compare(a.Name, b.Name))
}

// claim is the rank for the focus. A database that is busy without temp tables has no churn
// to show, so it gives way to one with symptoms. It still comes before one that does nothing.
func (c *candidate) claim() (tier, float64) {
	const atWork = 0.5
	noTempTables := c.TempFiles.Known() && c.TempFiles.Value.Total() == 0 && c.Churn.Known() && c.Churn.Value.PerSecond() == 0
	tier, size := c.rank()
	if tier == busy && noTempTables {
		return quiet, c.trouble + atWork
	}
	return tier, size
}

func byClaim(a, b *candidate) int {
	aTier, aSize := a.claim()
	bTier, bSize := b.claim()
	return cmp.Or(cmp.Compare(aTier, bTier), cmp.Compare(aSize, bSize))
}

func (c *candidate) clearlyWorseThan(other *candidate) bool {
	const margin, factor = 0.1, 1.5
	tier, size := c.claim()
	otherTier, otherSize := other.claim()
	return tier > otherTier || tier == otherTier && size > factor*otherSize+margin
}

// A focus is the database that is read closely.
type focus struct {
	name, pinned string
	// rival has been far worse since rivalSince.
	rival      string
	rivalSince time.Time
}

// patience is how long another database must be clearly worse before the focus moves.
const patience = 5 * time.Second

// follow moves the focus to the worst database that can be entered. At first, and for one snapshot, it is not patient.
func (f *focus) follow(ranking []*candidate, now time.Time, patient bool) {
	if len(ranking) == 0 {
		return
	}
	worst := ranking[0]
	if open := lists.Filter(ranking, func(c *candidate) bool { return !c.closed }); len(open) > 0 {
		worst = slices.MaxFunc(open, byClaim)
	}
	i := slices.IndexFunc(ranking, func(c *candidate) bool { return c.Name == f.name })
	switch {
	case slices.ContainsFunc(ranking, func(c *candidate) bool { return c.Name == f.pinned }):
		f.name = f.pinned
	case i >= 0 && !worst.clearlyWorseThan(ranking[i]):
		f.rival = ""
	case i < 0, !patient, f.rival == worst.Name && now.Sub(f.rivalSince) >= patience:
		f.name, f.rival = worst.Name, ""
	case f.rival != worst.Name:
		f.rival, f.rivalSince = worst.Name, now
	}
}
