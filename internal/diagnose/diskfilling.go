package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// DiskFilling is the id of temp tables or spills that fill a disk other than a RAM disk.
const DiskFilling = "disk-filling"

func init() {
	register(rule{
		id: DiskFilling, priority: outage, check: diskFilling, sampled: true,
		about:        "Temp tables or spills are filling a disk that is not a RAM disk",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.Disks.WhyUnknown() },
		inDoubt: func(s Subject) bool {
			return !hasLasted(s) && slices.ContainsFunc(s.Disks.OrZero(), func(d pgstat.Disk) bool {
				return mayBeShort(d.Bytes) || mayBeShort(d.Inodes)
			})
		},
	})
}

// mayBeShort reports whether a burst would be a shortage if it went on.
func mayBeShort(g pgstat.Gauge) bool {
	return g.Burst && g.IsTemp() && fillSeverity(units.Share(g.Used, g.Size), g.FullIn, false) > Info
}

// A shortage is a disk that is running out of bytes or of inodes because of temp files.
type shortage struct {
	pgstat.Disk
	gauge    pgstat.Gauge
	ofInodes bool
	severity Severity
}

func (s shortage) fill() float64 { return units.Share(s.gauge.Used, s.gauge.Size) }

// amount picks the figure that the disk is short of.
func (s shortage) amount(u pgstat.Usage) int64 {
	if s.ofInodes {
		return u.Files
	}
	return u.Bytes
}

func (s shortage) format(amount int64) string {
	if s.ofInodes {
		return units.Plural(amount, "inode")
	}
	return units.Bytes(amount)
}

// shortages lists them, the worst first.
func shortages(s Subject) []shortage {
	var found []shortage
	for _, disk := range s.Disks.OrZero() {
		for i, g := range [...]pgstat.Gauge{disk.Bytes, disk.Inodes} {
			// A rise of permanent data is not blamed on temp files, however large they are.
			severity := fillSeverity(units.Share(g.Used, g.Size), g.FullIn, g.Burst || !g.TempGrows())
			if severity > Info && g.IsTemp() && !disk.IsRAMDisk {
				found = append(found, shortage{disk, g, i == 1, severity})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b shortage) int {
		return cmp.Or(cmp.Compare(b.severity, a.severity), cmp.Compare(b.fill(), a.fill()))
	})
	return found
}

func diskFilling(s Subject) (Finding, bool) {
	all := shortages(s)
	if len(all) == 0 {
		return Finding{}, false
	}
	worst := all[0]
	f := Finding{
		Severity: worst.severity,
		Summary:  "Disk " + worst.Path + " " + fillOutlook(worst.fill(), worst.gauge.FullIn, worst.ofInodes),
		Cost:     "Once it is full, every write to it fails, in every session.",
		Risk:     "A session that is ended loses its temp tables and its open transaction.",
	}
	if worst.HoldsWAL {
		f.Cost = "It also holds the WAL, so the whole server can stop once it is full."
	}
	for i, short := range all {
		g := short.gauge
		f.note("%s holds %s of %s (%s): temp tables take %s, and spills %s", short.Path, short.format(g.Used), short.format(g.Size),
			units.Percent(short.fill()), short.format(short.amount(short.Tables)), short.format(short.amount(short.Spills)))
		if g.FullIn > 0 && g.Growth >= 1 {
			f.note("it grows by %s a second", short.format(int64(g.Growth)))
		}
		if i == 0 {
			short.noteHolders(&f, s)
		}
		short.advise(&f)
	}
	return f, true
}

func (s shortage) noteHolders(f *Finding, snapshot Subject) {
	held := func(h pgstat.DiskHolder) int64 { return s.amount(h.Tables) + s.amount(h.Spills) }
	var stakes []stake
	for _, h := range s.Holders {
		stakes = append(stakes, stakeOf(new(sessionByPID(snapshot, h.PID)), held(h)))
	}
	f.blame(stakes, float64(s.gauge.Temp), s.format)
	if culprit, ok := f.Culprit(); ok {
		f.Summary += fmt.Sprintf(": %s holds %s", culprit.Name(), culprit.Amount)
		pid := culprit.PIDs[0]
		f.addStatement(sessionByPID(snapshot, pid).Statement)
		first := fmt.Sprintf("Have pid %d DROP its temp tables", pid)
		if s.amount(s.Spills) > s.amount(s.Tables) {
			first = fmt.Sprintf("Cancel the statement of pid %d or have it close its cursors", pid)
		}
		if holdsMuch(stakes, pid, s.gauge.Temp) {
			f.propose(endSession(DiskFilling, pid).Within(first+", or end it with ", "."))
		} else {
			f.adviseReconnect(snapshot, "Have %s renew its connections, or run fewer at once: no one session holds much.", culprit.Client)
		}
	}
	if leftover := s.amount(s.Leftover); leftover > 0 {
		f.note("sessions that have ended left %s", s.format(leftover))
	}
	if unknown := s.amount(s.Unknown); units.Share(unknown, s.gauge.Temp) >= blamedShare {
		f.note("the owner of %s is not known", s.format(unknown))
	}
}

func (s shortage) advise(f *Finding) {
	matters := func(u pgstat.Usage) bool { return units.Share(s.amount(u), s.gauge.Temp) >= blamedShare }
	if matters(s.Leftover) {
		f.advise("For the files of sessions that have ended, see orphaned-temp-tables.")
	}
	if matters(s.SlotSpills) {
		f.advise("Logical decoding keeps a large transaction in pg_replslot until that ends. The finding spilling names the slot.")
	}
	if f.Remedy == nil {
		f.advise("No one client is to blame. Have the pools close their idle connections.")
	}
	if matters(s.Spills) && s.Spills != s.SlotSpills {
		f.advise("Set temp_file_limit to limit the spills of each process.")
	}
	if matters(s.Tables) {
		f.advise("No setting limits temp tables: only a disk of their own, named in temp_tablespaces, keeps them from other data.")
	}
}
