package cpuprofile

import (
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/symbols"
)

func TestStacksThatLookAlikeAreToldApart(t *testing.T) {
	for _, c := range []struct {
		kernel, user string // the innermost first
		cause        Cause
		kind         string
	}{
		{"ext4_da_write_begin vfs_write __x64_sys_pwrite64", "mdextend standard_ExecutorRun PostgresMain", FileSystem, "query"},
		{"__xfs_trans_commit __arm64_sys_unlinkat", "mdunlink CommitTransactionCommand PostgresMain", FileSystem, "COMMIT"},
		{"ext4_da_write_begin __x64_sys_pwrite64", "XLogFlush CommitTransactionCommand PostgresMain", WAL, "COMMIT"},
		{"shmem_write_begin __x64_sys_pwrite64", "XLogInsertRecord CatalogTupleInsert DefineRelation", WAL, "CREATE"},
		{"", "XLogInsertRecord CatalogTupleInsert DefineRelation", Catalog, "CREATE"},
		{"shmem_fault handle_mm_fault", "ReadBufferExtended standard_ExecutorRun", Other, "query"},
		{"shmem_get_folio_gfp shmem_fault handle_mm_fault filemap_read __x64_sys_pread64", "mdread", Other, "unknown"},
		{"shmem_fallocate __x64_sys_fallocate", "dsm_impl_op standard_ExecutorRun", Other, "query"},
		{"ext4_read_folio filemap_fault handle_mm_fault", "InitPostgres PostgresMain", Other, "connect"},
		{"link_path_walk __x64_sys_openat", "mdcreate heap_create_with_catalog DefineRelation", Other, "CREATE"},
		{"", "systable_getnext AcceptInvalidationMessages ExecuteTruncate standard_ProcessUtility standard_ExecutorRun",
			Invalidation, "TRUNCATE"},
		{"", "LWLockAcquire SIGetDataEntries CommitTransactionCommand ProcessCatchupInterrupt PostgresMain", Invalidation, "idle session"},
		{"", "LockAcquireExtended systable_beginscan analyze_rel ExecVacuum", Locks, "ANALYZE"},
		{"", "LWLockAcquire systable_getnext analyze_rel AutoVacWorkerMain PostmasterMain", Catalog, "autovacuum"},
		{"", "tuplesort_performsort index_build index_create DefineIndex", Other, "CREATE"},
		{"", "DropRelationAllLocalBuffers CommitTransactionCommand proc_exit PostgresMain", TempBuffers, "disconnect"},
		{"", "ext4_is_not_in_the_kernel_here PostgresMain PostmasterMain", Other, "protocol"},
	} {
		var user []symbols.Frame
		for name := range strings.FieldsSeq(c.user) {
			user = append(user, symbols.Frame{Function: name})
		}
		counted := newTally()
		counted.add(strings.Fields(c.kernel), user)
		got := counted.ranked(counted.statements, 1)[0]
		if got.Shares.Largest() != c.cause || got.Name != c.kind {
			t.Errorf("%s %s counts as %s in %s, want %s in %s", c.kernel, c.user, got.Shares.Largest(), got.Name, c.cause, c.kind)
		}
	}
}
