package pgstat

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

// clusterFiles are the counts that a snapshot was assembled from.
type clusterFiles struct {
	inRAM, onDisk, counted Section[files.Counts]
	disks                  Section[[]ramDisk]
	list                   sessionList
}

func (f clusterFiles) dirs() []*files.Dir {
	return slices.AppendSeq(slices.Collect(maps.Values(f.inRAM.Value.Dirs)), maps.Values(f.onDisk.Value.Dirs))
}

type fileShare struct {
	files, bytes Split
	ownership    Ownership
}

// shares divides the cluster's files among the databases, by oid.
func (f clusterFiles) shares(whole Ownership) map[uint32]fileShare {
	shares := map[uint32]fileShare{}
	for _, counts := range []files.Counts{f.inRAM.Value, f.onDisk.Value} {
		for _, dir := range counts.Dirs {
			if dir.Total.Files > 0 {
				share := shares[dir.Database]
				share.bytes.add(dir.InRAM, dir.Total.Bytes)
				share.ownership.EmptiedInPlace += dir.Emptied
				shares[dir.Database] = share
			}
		}
	}
	for _, counts := range []files.Counts{f.inRAM.Value, f.counted.Value} {
		for _, dir := range counts.Dirs {
			if dir.Total.Files > 0 {
				share := shares[dir.Database]
				share.files.add(dir.InRAM, dir.Total.Files)
				shares[dir.Database] = share
			}
		}
	}
	// As in the cluster's totals, the kernel's figures are fresher than a scan.
	for _, disk := range f.disks.Value {
		if usage, ok := kernelUsage(disk, f.inRAM.Value); ok && f.disks.Known() {
			share, scanned := shares[disk.database], cmp.Or(f.inRAM.Value.Dirs[disk.Path], &files.Dir{}).Total
			share.files.InRAM += usage.Files - scanned.Files
			share.bytes.InRAM += usage.Bytes - scanned.Bytes
			shares[disk.database] = share
		}
	}
	if whole.Leftover.Files+whole.Unknown.Files > 0 {
		f.addUnowned(shares)
	}
	return shares
}

func (f clusterFiles) addUnowned(shares map[uint32]fileShare) {
	sessions := map[uint32][]slots.Backend{}
	for _, session := range f.list.slots() {
		sessions[session.Database] = append(sessions[session.Database], session)
	}
	for _, counts := range []files.Counts{f.inRAM.Value, f.onDisk.Value} {
		for path, dir := range counts.Dirs {
			if dir.Total.Files > 0 {
				one, share := counts, shares[dir.Database]
				one.Dirs = map[string]*files.Dir{path: dir}
				charged := files.Attribute(sessions[dir.Database], one)
				(*files.Usage)(&share.ownership.Leftover).Add(charged.Leftover)
				(*files.Usage)(&share.ownership.Unknown).Add(charged.Unknown)
				shares[dir.Database] = share
			}
		}
	}
}

func (s *Split) add(inRAM bool, amount int64) {
	if inRAM {
		s.InRAM += amount
	} else {
		s.OnDisk += amount
	}
}
