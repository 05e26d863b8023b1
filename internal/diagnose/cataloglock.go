package diagnose

import (
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

// Stalled lists the watched databases that have a CatalogLock: only the first few, since a lock on a shared catalog is one in each.
func Stalled(s *pgstat.Snapshot) (stalled []*pgstat.Database) {
	const most = 3
	for d := range s.Watched() {
		if d.CatalogLock != nil && len(stalled) < most {
			stalled = append(stalled, d)
		}
	}
	return stalled
}

// CatalogLocks explains the locks of the [Stalled] databases.
func CatalogLocks(s *pgstat.Snapshot) (locks []string) {
	for _, d := range Stalled(s) {
		locks = append(locks, ExplainLock(s, d))
	}
	return locks
}

// ExplainLock describes a database's CatalogLock. If its session only waits for another, it names that root first.
func ExplainLock(s *pgstat.Snapshot, d *pgstat.Database) string {
	if root := rootOf(s, d.CatalogLock.PID); root != nil {
		return fmt.Sprintf("%s blocks the database: behind it, %s", root.Name(), d.CatalogLock)
	}
	return d.CatalogLock.Error()
}

// rootOf returns nil if the session waits for nobody.
func rootOf(s *pgstat.Snapshot, pid int32) (found *Block) {
	for _, root := range slices.Backward(BlockTrees(s)) {
		root.Walk(func(b *Block, depth int) {
			if depth > 0 && b.PID == pid {
				found = root
			}
		})
	}
	return found
}

// LockAdvice says how to end a database's CatalogLock.
func LockAdvice(s *pgstat.Snapshot, d *pgstat.Database) string {
	pid := d.CatalogLock.PID
	if root := rootOf(s, pid); root != nil {
		pid = root.PID
	}
	if pid == 0 {
		return "Commit or roll back the transaction in pg_prepared_xacts"
	}
	return fmt.Sprintf("Let pid %d finish, or end it from another database (behind Pgpool-II, that can cause a failover): "+
		"SELECT pg_terminate_backend(%[1]d)", pid)
}
