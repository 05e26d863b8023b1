package collect

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

// The counted files are divided among the places, the databases and the sessions.
var _ = diskCounts.publish(func(to *Assembly, counted pgstat.Reading[files.Counts]) {
	disks := RAMDisks.Latest(to.Set)
	inRAM, onDisk := grownSizes(to.Set)
	if counted.Missing != nil || onDisk.Missing != nil || !counted.At.After(onDisk.At) {
		counted = onDisk
	}
	publishTotals(to, disks, inRAM, onDisk, counted)
	publishOwners(to, inRAM, onDisk)
	to.Permanent = deriveFromBoth(disks, inRAM, permanentObjects(to.Facts, disks.Value, inRAM.Value, onDisk.Value))
})

type fileShare struct{ files, bytes pgstat.Split }

// publishTotals takes the kernel's totals for a tmpfs that holds only one database's temp tables.
// They are fresh at every tick, whatever its size.
func publishTotals(to *Assembly, disks pgstat.Reading[[]RAMDisk], inRAM, onDisk, counted pgstat.Reading[files.Counts]) {
	var whole fileShare
	shares := map[uint32]fileShare{}
	add := func(database uint32, isInRAM bool, usage pgstat.Usage) {
		share := shares[database]
		for _, sum := range []*fileShare{&whole, &share} {
			sum.files.Add(isInRAM, usage.Files)
			sum.bytes.Add(isInRAM, usage.Bytes)
		}
		shares[database] = share
	}
	fromKernel := map[string]bool{}
	for _, disk := range disks.OrZero() {
		dir := cmp.Or(inRAM.Value.Dirs[disk.Path], &files.Dir{})
		if disk.databaseOID != 0 && disk.Inodes != 0 && len(dir.PermanentNames) == 0 {
			fromKernel[disk.Path] = true
			const itsDirectory = 1
			add(disk.databaseOID, true, pgstat.Usage{Files: max(0, disk.InodesUsed-itsDirectory-dir.PermanentFiles), Bytes: disk.UsedBytes})
		}
	}
	allFromKernel := len(fromKernel) > 0 && len(fromKernel) == len(disks.Value)
	for path, dir := range inRAM.Value.Dirs {
		if !fromKernel[path] {
			add(dir.Database, true, dir.Total)
			allFromKernel = false
		}
	}
	for _, dir := range onDisk.Value.Dirs {
		add(dir.Database, dir.InRAM, pgstat.Usage{Bytes: dir.Total.Bytes})
	}
	for _, dir := range counted.Value.Dirs {
		add(dir.Database, dir.InRAM, pgstat.Usage{Files: dir.Total.Files})
	}
	if allFromKernel {
		inRAM = pgstat.Derive(disks, inRAM.Value)
	}
	to.TempFiles, to.TempBytes = deriveFromBoth(inRAM, counted, whole.files), deriveFromBoth(inRAM, onDisk, whole.bytes)
	for listed, d := range to.EachDatabase() {
		share := shares[listed.OID]
		d.TempFiles, d.TempBytes = pgstat.Derive(to.TempFiles, share.files), pgstat.Derive(to.TempBytes, share.bytes)
	}
}

func publishOwners(to *Assembly, inRAM, onDisk pgstat.Reading[files.Counts]) {
	charged := to.List.Owners.Attribute(inRAM.Value, onDisk.Value)
	charged.Leftover.Add(spillFiles.Latest(to.Set).OrZero().Leftover)
	to.Ownership = deriveFromBoth(inRAM, onDisk, pgstat.Ownership{Leftover: charged.Leftover, Unknown: charged.Unknown})
	emptied := map[uint32]int64{}
	for _, counts := range []files.Counts{inRAM.Value, onDisk.Value} {
		for _, dir := range counts.Dirs {
			emptied[dir.Database] += dir.Emptied
			to.Ownership.Value.EmptiedInPlace += dir.Emptied
		}
	}
	for listed, d := range to.EachDatabase() {
		its := charged.ByDatabase[listed.OID]
		d.Ownership = pgstat.Derive(to.Ownership,
			pgstat.Ownership{Leftover: its.Leftover, Unknown: its.Unknown, EmptiedInPlace: emptied[listed.OID]})
	}
	for i, held := range charged.Holdings {
		s := &to.Sessions.Value[i]
		s.TempKnown = to.Ownership.Known() && !held.Incomplete
		s.TempFiles = pgstat.Split{InRAM: held.InRAM.Files, OnDisk: held.OnDisk.Files}
		s.TempBytes = pgstat.Split{InRAM: held.InRAM.Bytes, OnDisk: held.OnDisk.Bytes}
	}
}

// UnnamedObject stands for a permanent object whose name only a visit to its database can tell.
func UnnamedObject(file string) string { return "file " + file }

// permanentObjects finds the databases that live in a RAM disk's tablespace, and the files of others that are not temporary.
func permanentObjects(facts ServerFacts, disks []RAMDisk, all ...files.Counts) (objects []pgstat.PermanentObject) {
	for _, counts := range all {
		for _, dir := range counts.Dirs {
			if !slices.ContainsFunc(disks, func(d RAMDisk) bool { return d.TablespaceOID == dir.Tablespace }) {
				continue
			}
			add := func(name string) {
				objects = append(objects, pgstat.PermanentObject{Database: facts.database(dir.Database).Name, Name: name, InRAM: dir.InRAM})
			}
			if facts.byOID[dir.Database].Tablespace == dir.Tablespace {
				add(pgstat.WholeDatabase)
				continue
			}
			for _, file := range dir.PermanentNames {
				if !strings.ContainsAny(file, "_.") {
					add(UnnamedObject(file))
				}
			}
		}
	}
	return objects
}
