package pgstat

import (
	"cmp"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// assemble fills a snapshot's sections from the latest results. It does no I/O.
func (s *sources) assemble(to *Snapshot) clusterFiles {
	server, list, spills, disks := latest(&s.server), latest(&s.sessions), latest(&s.spills), latest(&s.ramDisks)
	s.copyResults(to)
	to.Server = derive(server, server.Value.Server)
	to.Spills = derive(spills, Usage(spills.Value.Usage))
	to.Activity = derive(list, list.Value.activity)
	to.Clues = s.clues()
	// The server's own section is read seldom, so the sessions notice first that it has gone.
	if to.Waits.Problem != "" {
		to.Server.Problem = cmp.Or(to.Server.Problem, list.Problem)
	}
	to.RAMDisks = derive(disks, make([]RAMDisk, len(disks.Value)))
	for i, disk := range disks.Value {
		to.RAMDisks.Value[i] = disk.RAMDisk
	}

	inRAM, onDisk := latest(&s.ramSizes), latest(&s.diskSizes)
	inRAM.Value, onDisk.Value = s.grown(inRAM.Value, onDisk.Value)
	counted := onDisk
	if counts := latest(&s.diskCounts); counts.At.After(onDisk.At) && onDisk.Problem == "" {
		counted = counts
	}
	to.TempFiles, _ = totals(disks, inRAM, counted)
	_, to.TempBytes = totals(disks, inRAM, onDisk)

	from := clusterFiles{inRAM, onDisk, counted, disks, list.Value}
	dirs := from.dirs()
	charged := files.Attribute(list.Value.slots(), inRAM.Value, onDisk.Value)
	charged.Leftover.Add(reading(spills).Value.Leftover)
	to.Ownership = deriveFromBoth(inRAM, onDisk, Ownership{Leftover: Usage(charged.Leftover), Unknown: Usage(charged.Unknown)})
	for _, dir := range dirs {
		to.Ownership.Value.EmptiedInPlace += dir.Emptied
	}
	to.Sessions = derive(list, largestFirst(list.Value.sessions, charged.Holdings, to.Ownership.Known(), spills.Value))
	chargeChurn(to.Sessions.Value, list.Value, s.fileChurn.Latest())
	chargeCosts(to.Sessions.Value, latest(&s.costs))
	to.Lasting = deriveFromBoth(disks, inRAM, permanentObjects(server.Value, to.Database, disks.Value, s.permanent.Latest().Value, dirs))
	return from
}

func (s *sources) clues() *clue.Set {
	work := latest(&s.workload)
	set := &clue.Set{
		Settings: reading(derive(work, work.Value.Settings)),
		Workload: reading(derive(work, clue.Workload{
			Writes: work.Value.writes.PerSecond, Analyzed: work.Value.analyzed.PerSecond, WALBytes: work.Value.wal.PerSecond, LogicalSlot: work.Value.slot,
		})),
		Drift:   reading(latest(&s.drift)),
		Locks:   reading(latest(&s.locks)),
		Holders: reading(latest(&s.holders)),
		Bloat:   reading(latest(&s.bloat)),
		Orphans: reading(latest(&s.orphans)),
		Shapes:  reading(latest(&s.shapes)),
	}
	set.Holders.Value = slices.Clone(set.Holders.Value)
	for i := range set.Holders.Value { // they are read seldom, and their age stands beside fresher ones
		set.Holders.Value[i].SinceRead = time.Since(s.holders.Latest().At)
	}
	set.TempAnalyzed = reading(latest(&s.analyzed))
	set.Sightings = reading(latest(&s.sightings))
	set.Poolers = reading(latest(&s.poolers))
	set.Protections = reading(latest(&s.protections))
	set.Disks, set.SmallTables = reading(latest(&s.disks)), reading(latest(&s.smallTables))
	set.LeftoverSpills = clue.Usage(reading(latest(&s.spills)).Value.Leftover)
	costs := latest(&s.costs)
	set.SessionCosts, set.Neglected = reading(derive(costs, costs.Value.SessionCosts)), reading(latest(&s.neglected))
	old := latest(&s.oldTables)
	set.OldTables = reading(derive(old, old.Value.withOwners(s.sessions.Latest().Value)))
	set.Workload.Known = set.Workload.Known && work.Value.writes.Known
	return set
}

func reading[T any](s Section[T]) clue.Reading[T] {
	if !s.Known() {
		return clue.Reading[T]{Problem: s.Problem}
	}
	return clue.Reading[T]{Value: s.Value, Known: true}
}

func latest[T any](s *schedule.Source[T]) Section[T] { return Section[T](s.Latest()) }

// derive makes a section with the age and the problem of another.
func derive[T, U any](from Section[T], value U) Section[U] {
	return Section[U]{Value: value, At: from.At, Problem: from.Problem}
}

// deriveFromBoth makes a section with the age of the older of two, and the problem of either.
func deriveFromBoth[A, B, T any](a Section[A], b Section[B], value T) Section[T] {
	section := Section[T]{Value: value, At: a.At, Problem: cmp.Or(a.Problem, b.Problem)}
	if b.At.Before(a.At) {
		section.At = b.At
	}
	return section
}

// largestFirst gives each session its files, and sorts the sessions by their size.
func largestFirst(backends []*backend, holdings []files.Holding, counted bool, spills files.Spills) []Session {
	// A Session is large, so the indexes are sorted instead.
	order := make([]int, len(backends))
	for i := range order {
		order[i] = i
	}
	size := func(i int) int64 { return holdings[i].InRAM.Bytes + holdings[i].OnDisk.Bytes }
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(size(b), size(a)), cmp.Compare(backends[a].PID, backends[b].PID))
	})
	sessions := make([]Session, len(backends))
	for place, i := range order {
		s, h := &sessions[place], holdings[i]
		*s = backends[i].Session
		s.TempKnown, s.SpillBytes = counted && h.Complete, spills.ByPID[s.PID]
		s.TempFiles, s.TempBytes = Split{h.InRAM.Files, h.OnDisk.Files}, Split{h.InRAM.Bytes, h.OnDisk.Bytes}
	}
	return sessions
}

// totals adds up the files in RAM and on disk. For a tmpfs that holds only one database's
// temp tables, it takes the kernel's totals, which are fresh at every tick whatever its size.
func totals(disks Section[[]ramDisk], inRAM, onDisk Section[files.Counts]) (count, bytes Section[Split]) {
	var ram, disk files.Usage
	fromKernel := map[string]bool{}
	allFromKernel := disks.Known() && len(disks.Value) > 0
	for _, d := range disks.Value {
		usage, ok := kernelUsage(d, inRAM.Value)
		if !disks.Known() || !ok {
			allFromKernel = false
			continue
		}
		fromKernel[d.Path] = true
		ram.Add(usage)
	}
	for _, counts := range []files.Counts{inRAM.Value, onDisk.Value} {
		for path, dir := range counts.Dirs {
			switch {
			case !dir.InRAM:
				disk.Add(dir.Total)
			case !fromKernel[path]:
				ram.Add(dir.Total)
				allFromKernel = false
			}
		}
	}
	if allFromKernel {
		inRAM = derive(disks, inRAM.Value)
	}
	return deriveFromBoth(inRAM, onDisk, Split{ram.Files, disk.Files}), deriveFromBoth(inRAM, onDisk, Split{ram.Bytes, disk.Bytes})
}

// kernelUsage returns the temp files on a tmpfs by the kernel's totals, if it holds nothing else.
func kernelUsage(d ramDisk, inRAM files.Counts) (files.Usage, bool) {
	dir := cmp.Or(inRAM.Dirs[d.Path], &files.Dir{})
	usage := files.Usage{Files: max(0, d.InodesUsed-1-dir.PermanentFiles), Bytes: d.UsedBytes} // one inode is the directory's
	return usage, d.database != 0 && d.Inodes != 0 && len(dir.PermanentNames) == 0
}
