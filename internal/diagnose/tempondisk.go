package diagnose

import (
	"cmp"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// TempOnDisk is the id of heavy churn in a database that has no RAM disk.
const TempOnDisk = "temp-on-disk"

func init() {
	register(rule{
		id: TempOnDisk, priority: slowness, scope: watchedDatabase, check: tempOnDisk, sampled: true,
		about:        "A database with no RAM disk creates or empties many temp tables, or keeps very many files",
		whyUnchecked: func(s Subject) *pgstat.Reason { return cmp.Or(s.DB.Churn.Missing, s.DB.TempFiles.Missing) },
		inDoubt:      stormIsInDoubt, causes: []string{ChurnPattern},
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
		Cost: "Each new or truncated relation makes and removes files, and the file system spends kernel CPU and journal writes on them.",
		Remedy: advice.Remedy{
			command(advice.Setup).Within("Move the temp tables to a RAM disk with ", "."),
			command(advice.Bench).Run("To measure the gain on this host first, ", "."),
			advice.Text("A RAM disk cures neither catalog bloat nor LockManager waits."),
		},
		Risk:    "The RAM disk takes memory, and temp writes fail when it is full. Every standby needs the tablespace's directory.",
		Fixable: true,
	}
	st := stormOf(s)
	h, isHabit := dominantHabit(s, st)
	many := files.OnDisk-s.DB.Ownership.OrZero().Leftover.Files >= manyFiles
	switch {
	case s.Server.OrZero().InRecovery:
		return Finding{}, false // it has no temp tables, only files that were copied to it
	case st.found() && isHabit:
		f.Summary = fmt.Sprintf("Temp tables churn on disk: %s relations a second", perSecond(st.PerSecond()))
		f.blameHabit(s, h)
	case emptiedAtCommit(s) && files.OnDisk > 0:
		f.Summary, st.lasts = "Temp tables on disk are emptied at every commit", hasLasted(s)
		f.blameHabit(s, h)
		noteEmptying(&f, s)
	case many:
		f.Summary = fmt.Sprintf("Temp tables keep %s on disk", units.Plural(files.OnDisk, "file"))
		var stakes []stake
		for _, session := range sessionsWhere(s, func(session *pgstat.Session) bool { return session.Database == s.DB.Name }) {
			stakes = append(stakes, stakeOf(session, session.TempFiles.OnDisk))
		}
		f.blame(stakes, float64(files.OnDisk), countFiles)
	default:
		return Finding{}, false
	}
	f.nameCulprit(", from ")
	if d := f.platformIn(s); d != nil {
		f.advise("The tables that exist stay on disk until their sessions end. %s", d.Platform.Reconnect)
	}
	f.warnIf(f.priceDisk(s, s.ServerTime.OrZero().In(s.DB.Name)) && st.lasts || many)
	st.note(&f, s)
	if files.OnDisk > 0 && s.DB.TempBytes.Known() {
		f.note("temp tables on disk take %s in %s", units.Bytes(s.DB.TempBytes.Value.OnDisk), units.Plural(files.OnDisk, "file"))
	}
	host, size := s.Host.OrZero(), s.DB.TempBytes.OrZero().OnDisk
	if host.MemoryBytes > 0 && size > host.AvailableBytes/2 {
		f.adviseFirst("The temp tables take %s, and only %s of memory is available: make them smaller, or add memory, first.",
			units.Bytes(size), units.Bytes(host.AvailableBytes))
	}
	if host.DiskWrites.Known && host.IOWait.Known {
		f.note("the host writes %s a second, and waits for I/O %s of the time", units.Bytes(int64(host.DiskWrites.PerSecond)),
			units.Percent(host.IOWait.PerSecond))
	}
	return f, true
}

func countFiles(files int64) string { return units.Plural(files, "file") }

// priceDisk prices the work on temp tables' files in some of a database's time.
func (f *Finding) priceDisk(s Subject, its pgstat.ServerTime) (large bool) {
	large = f.price(s, its.DueTo(cpuprofile.FileSystem), pgstat.Gain{})
	all := s.ServerTime.OrZero().In(s.DB.Name)
	if gain, known := s.RAMDiskGain(s.DB.Name); known {
		share := all.ShareOf(s.ServerTime.Value) * its.DueTo(cpuprofile.FileSystem).ShareOf(all.DueTo(cpuprofile.FileSystem))
		f.Gain = new(gain.Times(share))
		if !gain.Worthwhile() {
			f.adviseFirst("A RAM disk would gain little for this work, so you can leave it on disk.")
			return false
		}
	}
	return large
}
