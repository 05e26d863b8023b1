package diagnose

import (
	"cmp"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// TempOnDisk is the id of heavy churn in a database that has no RAM disk.
const TempOnDisk = "temp-on-disk"

func init() {
	register(rule{
		id: TempOnDisk, priority: slowness, scope: watchedDatabase, check: tempOnDisk, sampled: true,
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.DB.Churn.Missing, s.DB.TempFiles.Missing) },
	})
}

const manyFiles = 50_000

func tempOnDisk(s Subject) (Finding, bool) {
	files := s.DB.TempFiles.OrZero()
	_, has := ramDiskOf(s, s.DB.Name)
	if has || files.InRAM > files.OnDisk || !s.DB.TempFiles.Known() {
		return Finding{}, false
	}
	f := Finding{
		Severity: Warning,
		Cost:     "Each new or truncated relation makes and removes files, and the file system spends kernel CPU and journal writes on them.",
		Remedy: advice.Remedy{
			command(advice.Setup).Within("Move them to a RAM disk with ", "."),
			command(advice.Bench).Run("To measure the gain on this host first, ", "."),
			advice.Text("A RAM disk cures neither catalog bloat nor LockManager waits."),
		},
		Risk:    "The RAM disk takes memory, and temp writes fail when it is full. Every standby needs the tablespace's directory.",
		Fixable: true,
	}
	switch {
	case s.Server.OrZero().InRecovery:
		return Finding{}, false // it has no temp tables, only files that were copied to it
	case heavilyChurns(s):
		f.Summary = fmt.Sprintf("Temp tables churn on disk: %s relations a second", perSecond(churnRate(s)))
	case emptiedAtCommit(s) && files.OnDisk > 0:
		f.Summary = "Temp tables on disk are emptied at every commit"
		noteEmptying(&f, s)
	case files.OnDisk-s.DB.Ownership.OrZero().Leftover.Files >= manyFiles:
		f.Summary = fmt.Sprintf("Temp tables keep %s on disk", units.Plural(files.OnDisk, "file"))
	default:
		return Finding{}, false
	}
	noteChurn(&f, s)
	if files.OnDisk > 0 && s.DB.TempBytes.Known() {
		f.note("temp tables on disk take %s in %s", units.Bytes(s.DB.TempBytes.Value.OnDisk), units.Plural(files.OnDisk, "file"))
	}
	host, size := s.Host.OrZero(), s.DB.TempBytes.OrZero().OnDisk
	if host.MemoryBytes > 0 && size > host.AvailableBytes/2 {
		f.adviseFirst("They take %s, and only %s of memory is available: make them smaller, or add memory, first.",
			units.Bytes(size), units.Bytes(host.AvailableBytes))
	}
	if host.DiskWrites.Known && host.IOWait.Known {
		f.note("the host writes %s a second, and waits for I/O %s of the time", units.Bytes(int64(host.DiskWrites.PerSecond)),
			units.Percent(host.IOWait.PerSecond))
	}
	return f, true
}
