package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// RAMDiskFilling is the id of a RAM disk that is running out of bytes or inodes.
const RAMDiskFilling = "ram-disk-filling"

func init() {
	register(rule{
		id: RAMDiskFilling, priority: outage, check: ramDiskFilling, sampled: true, aboutRAMDisks: true,
		about:        "A RAM disk is 80% full, will soon be full, or has lately run out of room",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.RAMDisks.Missing },
		inDoubt: func(s Subject) bool {
			return !hasLasted(s) && slices.ContainsFunc(Disks(s.Snapshot), func(d Disk) bool {
				return d.severity() < fillSeverity(Fill(d.Grown), d.Grown.FullIn, false)
			})
		},
	})
}

// The fills at which a RAM disk is a warning, and critical: in the finding, the panes, check and watch alike.
const (
	FillWarning  = 0.80
	FillCritical = 0.95
)

const (
	fillFull = 0.99
	// A trend counts only from this fill, since every batch job starts with a steep rise.
	fillForTrend              = 0.25
	soonWarning, soonCritical = 15 * time.Minute, 2 * time.Minute
)

// Fill is how near a RAM disk is to the nearer of its limits, from 0 to 1.
func Fill(d pgstat.RAMDisk) float64 {
	return max(units.Share(d.UsedBytes, d.SizeBytes), units.Share(d.InodesUsed, d.Inodes))
}

// shortOfInodes reports whether a RAM disk is nearer its limit on files than that on bytes.
func shortOfInodes(d pgstat.RAMDisk) bool {
	return units.Share(d.InodesUsed, d.Inodes) > units.Share(d.UsedBytes, d.SizeBytes)
}

// FillSeverity rates a RAM disk by its fill, and by how soon it will be full. Info means that it has room.
func FillSeverity(d pgstat.RAMDisk) Severity { return fillSeverity(Fill(d), d.FullIn, d.Burst) }

func fillSeverity(fill float64, fullIn time.Duration, ignoreRise bool) Severity {
	rises := fullIn > 0 && !ignoreRise
	switch {
	case fill >= FillCritical, rises && fullIn <= soonCritical && fill >= 2*fillForTrend:
		return Critical
	case fill >= FillWarning, rises && fullIn <= soonWarning && fill >= fillForTrend:
		return Warning
	}
	return Info
}

// severity rates a disk by what it can grow to. One that is nearly full even after its growth is critical.
func (d Disk) severity() Severity {
	switch {
	case d.mayGrow() && Fill(d.Grown) >= FillWarning:
		return Critical
	case d.ranOut:
		return max(Warning, FillSeverity(d.Grown))
	}
	return FillSeverity(d.Grown)
}

func (d Disk) isFilling() bool { return FillSeverity(d.Grown) != Info }

// Fullest returns the RAM disk that is most in need of room.
func Fullest(s *pgstat.Snapshot) (Disk, bool) {
	disks := Disks(s)
	if len(disks) == 0 {
		return Disk{}, false
	}
	return slices.MaxFunc(disks, func(a, b Disk) int {
		return cmp.Or(cmp.Compare(a.severity(), b.severity()), cmp.Compare(Fill(a.Grown), Fill(b.Grown)))
	}), true
}

func ramDiskFilling(s Subject) (Finding, bool) {
	fullest, ok := Fullest(s.Snapshot)
	if !ok || fullest.severity() == Info {
		return Finding{}, false
	}
	disk := fullest.Grown
	f := Finding{
		Database: disk.Database,
		Severity: fullest.severity(),
		Summary:  "RAM disk " + fillOutlook(Fill(disk), disk.FullIn, shortOfInodes(disk)),
		Cost:     "Once it is full, writes to temp tables fail in every session, and so can TRUNCATE and COMMIT.",
		Remedy: advice.Remedy{
			fix(RAMDiskFilling).Within("Grow it in place with ", "."),
			advice.Command{Job: advice.Resize, Size: 2 * disk.SizeBytes}.Within("Or choose a size with ", "."),
			advice.Text("To free space, have a holder DROP its tables."),
		},
		Risk:    "A larger RAM disk may take more of the host's memory. A session that is ended loses its temp tables and its open transaction.",
		Fixable: true,
	}
	noteProtection(&f, fullest)
	f.note("%s holds %s of %s (%s)",
		disk.Path, units.Bytes(disk.UsedBytes), units.Bytes(disk.SizeBytes), units.Percent(units.Share(disk.UsedBytes, disk.SizeBytes)))
	if disk.Inodes > 0 {
		f.note("%s of %s inodes are in use (%s)",
			units.Count(disk.InodesUsed), units.Count(disk.Inodes), units.Percent(units.Share(disk.InodesUsed, disk.Inodes)))
	}
	if disk.Growth.PerSecond >= 1 {
		f.note("it grows by %s a second", units.Bytes(int64(disk.Growth.PerSecond)))
	}
	if fullest.isFilling() {
		noteSpaceHolders(&f, s, disk)
		noteSpills(&f, s, disk.Path)
	}
	noteRescues(&f, s, fullest)
	return f, true
}

func noteProtection(f *Finding, d Disk) {
	switch p := d.Protection; {
	case !d.isProtected():
	case !d.mayGrow():
		f.note("pgtempest watch does not grow it past its set size of %s", units.Bytes(p.Set.Size))
	case d.Grown.SizeBytes < p.Ceiling.Size:
		f.note("memory is too short for pgtempest watch to grow it past %s, though its ceiling is %s",
			units.Bytes(d.Grown.SizeBytes), units.Bytes(p.Ceiling.Size))
		f.adviseFirst("Memory is short, so free space first.")
	default:
		f.note("pgtempest watch grows it from %s up to its ceiling of %s, and no further",
			units.Bytes(p.Set.Size), units.Bytes(p.Ceiling.Size))
		f.adviseFirst("Raise the --grow-to of pgtempest watch if memory allows.")
	}
}

// noteRescues says what watch did when the disk ran out of room. That is the summary once the disk has room again.
func noteRescues(f *Finding, s Subject, d Disk) {
	p, summary := d.Protection, ""
	ago := func(at time.Time) string { return units.Duration(max(time.Second, s.TakenAt.Sub(at))) + " ago" }
	switch {
	case p.Detoured:
		summary = "RAM disk ran out of room: new temp tables go to disk"
		f.note("pgtempest watch sends new temp tables to disk until there is room")
	case isRecent(p.DetouredAt, s.TakenAt):
		summary = "RAM disk ran out of room " + ago(p.DetouredAt)
		f.note("pgtempest watch sent new temp tables to disk until %s", ago(p.DetouredAt))
	}
	if r := p.Runaway; isRecent(r.At, s.TakenAt) {
		summary = fmt.Sprintf("RAM disk ran out of room %s: watch cancelled a statement of pid %d", ago(r.At), r.PID)
		f.note("pid %d (%s) was filling it, and held %s in %s", r.PID, r.Title, units.Bytes(r.Held.Size), units.Plural(r.Held.Inodes, "file"))
		f.note("pgtempest watch sent it %s, the last %s", units.Plural(r.Cancels, "cancel"), ago(r.At))
		f.adviseFirst(`Look for "canceling statement" in the server's log to see what pid %d ran.`, r.PID)
	}
	if !d.isFilling() {
		f.Summary = summary
	}
	if d.ranOut {
		f.Cost = "While it has no room, a statement that fills it is cancelled, and new temp tables are on disk."
	}
}

// fillOutlook ends a sentence that begins with a disk's name.
func fillOutlook(fill float64, fullIn time.Duration, ofInodes bool) string {
	full := "full"
	if ofInodes {
		full = "out of inodes"
	}
	switch {
	case fill >= fillFull:
		return "is " + full
	case fullIn > 0:
		return fmt.Sprintf("%s in about %s", full, units.Duration(fullIn))
	case ofInodes:
		return fmt.Sprintf("has used %s of its inodes", units.Percent(fill))
	}
	return fmt.Sprintf("is %s full", units.Percent(fill))
}

// noteSpills names the largest spill on a RAM disk that holds a whole tablespace.
func noteSpills(f *Finding, s Subject, path string) {
	for _, disk := range s.Disks.OrZero() {
		if disk.Path == path && len(disk.Holders) > 0 {
			top := slices.MaxFunc(disk.Holders, func(a, b pgstat.DiskHolder) int { return cmp.Compare(a.Spills.Bytes, b.Spills.Bytes) })
			session := sessionByPID(s, top.PID)
			f.note("spills take %s, of which %s holds %s",
				units.Bytes(disk.Spills.Bytes), sessionName(session), units.Bytes(top.Spills.Bytes))
			f.addStatement(session.Statement)
			f.advise("Set temp_file_limit to limit the spills of each process.")
		}
	}
}

// sessionByPID gives only the pid if the session is not listed.
func sessionByPID(s Subject, pid int32) pgstat.Session {
	return *cmp.Or(listedSession(s, pid), &pgstat.Session{PID: pid})
}

func noteSpaceHolders(f *Finding, s Subject, disk pgstat.RAMDisk) {
	held, used, format := func(s *pgstat.Session) int64 { return s.TempBytes.InRAM }, disk.UsedBytes, units.Bytes
	if shortOfInodes(disk) {
		held, used, format = func(s *pgstat.Session) int64 { return s.TempFiles.InRAM }, disk.InodesUsed, countFiles
	}
	var stakes []stake
	holds := func(s *pgstat.Session) bool {
		return held(s) > 0 && (disk.Database == "" || s.Database == disk.Database)
	}
	for _, session := range sessionsWhere(s, holds) {
		stakes = append(stakes, stakeOf(session, held(session)))
	}
	f.blame(stakes, float64(used), format)
	if culprit, ok := f.Culprit(); ok {
		f.Summary += fmt.Sprintf(": %s holds %s of it", culprit.Name(), units.Percent(culprit.Share))
		f.addStatement(sessionByPID(s, culprit.PIDs[0]).Statement)
		if holdsMuch(stakes, culprit.PIDs[0], used) {
			f.propose(endSession(RAMDiskFilling, culprit.PIDs[0]).Within("Or end the largest with ", "."))
		} else {
			f.adviseReconnect(s, "Or have %s renew its connections: no one session holds much.", culprit.Client)
		}
	}
	unknown := s.Ownership.OrZero().Unknown
	if units.Share(unknown.Bytes, disk.UsedBytes) >= blamedShare {
		f.note("the owner of %s is not known", units.Bytes(unknown.Bytes))
	}
}
