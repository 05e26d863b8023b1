package cpuprofile

import (
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/advice"
)

// A Cause is what a sample was spent on.
type Cause int

// All but Other are overheads.
const (
	FileSystem Cause = iota
	Tmpfs
	Catalog
	Invalidation
	Locks
	TempBuffers
	WAL
	Spills
	Other
	causeCount
)

var causes = [causeCount]struct{ key, title, cure string }{
	FileSystem:   {"file_system", "file system", "A RAM disk removes the temp tables' part: "},
	Tmpfs:        {"tmpfs", "tmpfs", "Make fewer files: empty small tables with DELETE, and drop unused indexes."},
	Catalog:      {"catalog", "catalog work", "Reuse temp tables, TRUNCATE and ANALYZE less, and vacuum the catalogs."},
	Invalidation: {"invalidation", "cache invalidation", "Keep fewer idle sessions, and CREATE, TRUNCATE and ANALYZE less."},
	Locks:        {"locks", "locks", "Use fewer tables and indexes in a transaction, and fewer active sessions."},
	TempBuffers:  {"temp_buffers", "temp-buffer scans", "Lower temp_buffers: each TRUNCATE and DROP scans all of them."},
	WAL:          {"wal", "WAL writes", "Put more statements in one transaction. A RAM disk does not help."},
	Spills:       {"spills", "spills", "Raise work_mem for the role that spills. A RAM disk does not help."},
	Other:        {"other", "the rest", ""},
}

// Key is the cause's name in JSON.
func (c Cause) Key() string { return causes[c].key }

func (c Cause) String() string { return causes[c].title }

// Cure says what removes the cause. Other has none.
func (c Cause) Cure() advice.Remedy {
	if c == FileSystem {
		return advice.Remedy{advice.Command{Job: advice.Setup}.Run(causes[c].cure, ".")}
	}
	return advice.Remedy{advice.Text(causes[c].cure)}
}

// A mark is a set of things that the names of functions tell about a stack.
type mark uint16

const (
	diskDriver mark = 1 << iota
	tmpfsDriver
	fileCall
	readsFile
	pageFault
	sharedMemory
	writesWAL
	insertsWAL
	spills
	scansTempBuffers
	invalidates
	managesLocks
	usesCatalog
	takesLightLock
)

type markRule struct {
	mark     mark
	prefixes string
}

var kernelRules = []markRule{
	{diskDriver, "ext4_ ext2_ jbd2_ xfs_ xlog_ btrfs_ f2fs_ zfs_ zpl_ nfs_ nfs4_ ceph_ gfs2_ ocfs2_ bch2_ fuse_"},
	{tmpfsDriver, "shmem_"},
	{fileCall, "sys_open sys_unlink sys_truncate sys_ftruncate sys_pread sys_pwrite sys_lseek sys_fallocate sys_newstat sys_newfstat " +
		"sys_statx sys_fsync sys_fdatasync sys_sync_file_range sys_fadvise sys_rename sys_mkdir sys_getdents sys_close vfs_ fput"},
	{readsFile, "sys_pread sys_lseek"},
	{sharedMemory, "shmem_fault"},
	{pageFault, "handle_mm_fault exit_mmap"},
}

// serverRules name only functions that a stripped server exports too, so that stripping changes no share.
var serverRules = []markRule{
	{sharedMemory, "dsm_impl_op"},
	{writesWAL, "XLogFlush XLogBackgroundFlush XLogFileInit issue_xlog_fsync WALRead"},
	{insertsWAL, "XLogInsert"},
	{spills, "BufFile LogicalTape OpenTemporaryFile PathNameCreateTemporary PathNameDeleteTemporary FileSet SharedFileSet"},
	{scansTempBuffers, "DropRelFileNodeLocalBuffers DropRelFileNodeAllLocalBuffers DropRelationLocalBuffers DropRelationAllLocalBuffers"},
	{invalidates, "AcceptInvalidationMessages ReceiveSharedInvalidMessages SendSharedInvalidMessages LocalExecuteInvalidationMessage " +
		"CommandEndInvalidationMessages ProcessCatchupInterrupt AtEOXact_Inval AtInplace_Inval CacheInvalidate InvalidateSystemCaches " +
		"SIGetDataEntries SIInsertDataEntries SICleanupQueue RelationCacheInvalidate CatCacheInvalidate SysCacheInvalidate " +
		"PrepareToInvalidateCacheTuple"},
	{
		managesLocks,
		"LockAcquire LockRelease LockReassignCurrentOwner LockHeldByMe ProcReleaseLocks VirtualXactLock DeadLockCheck GetLockStatusData",
	},
	{
		usesCatalog,
		"SearchCatCache SearchSysCache ReleaseCatCache ReleaseSysCache systable_ CatalogTuple CatalogOpenIndexes CatalogCloseIndexes " +
			"RelationIdGetRelation RelationBuildLocalRelation RelationCacheInitializePhase RelationSetNewRelfile heap_create_with_catalog " +
			"heap_inplace_update performDeletion performMultipleDeletions recordMultipleDependencies InsertPgAttributeTuple " +
			"InsertPgClassTuple GetNewOidWithIndex vac_update_relstats DefineRelation",
	},
	{takesLightLock, "LWLockAcquire LWLockRelease LWLockConditionalAcquire s_lock"},
}

func marksOf(function string, rules []markRule) (marks mark) {
	for _, rule := range rules {
		if slices.ContainsFunc(strings.Fields(rule.prefixes), func(prefix string) bool { return strings.HasPrefix(function, prefix) }) {
			marks |= rule.mark
		}
	}
	return marks
}

func kernelMarks(function string) mark {
	function = strings.TrimLeft(function, "_")
	for _, wrapper := range []string{"x64_", "arm64_"} {
		function = strings.TrimPrefix(function, wrapper)
	}
	return marksOf(function, kernelRules)
}

// cause gives each stack one cause. Where they nest, the one whose cure removes the work comes first.
func (m mark) cause() Cause {
	has := func(one mark) bool { return m&one != 0 }
	// The program's own pages are on a disk, and shared memory is a tmpfs too.
	forMemory := has(sharedMemory) || has(pageFault) && !has(fileCall)
	switch {
	case has(writesWAL), has(insertsWAL) && has(fileCall):
		return WAL
	case has(spills):
		return Spills
	case has(diskDriver) && !forMemory:
		return FileSystem
	case has(tmpfsDriver) && has(fileCall) && !forMemory:
		return Tmpfs
	case has(scansTempBuffers):
		return TempBuffers
	case has(invalidates):
		return Invalidation
	case has(fileCall):
		return Other // finding a file by its name costs the same on every file system
	case has(managesLocks):
		return Locks
	case has(usesCatalog):
		return Catalog
	case has(takesLightLock):
		return Locks
	}
	return Other
}
