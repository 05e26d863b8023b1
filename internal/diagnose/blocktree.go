package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A Block is a place in the tree of who blocks whom.
type Block struct {
	PID int32
	// Session is nil for a prepared transaction, and for a process that is no client.
	Session *pgstat.Session
	// Wait is nil for a root that waits for nobody.
	Wait *pgstat.LockWait
	// Behind are those that wait for it. One that waits for several stands behind the nearest to a root.
	Behind []*Block
	// Holds counts all that wait for it, directly or not.
	Holds int
}

// Name says who it is: "pid 4121 (idle in transaction) of role erp_app at 10.0.0.7".
func (b *Block) Name() string {
	switch {
	case b.Session != nil && b.Session.State != "":
		return fmt.Sprintf("pid %d (%s) of %s", b.PID, b.Session.State, b.Session.Who())
	case b.Session != nil:
		return sessionName(*b.Session)
	case b.PID == 0:
		return "a prepared transaction"
	}
	return fmt.Sprintf("pid %d", b.PID)
}

// Wants says what it waits for: "a lock on pg_depend".
func (b *Block) Wants() string {
	if b.Wait.Catalog != "" {
		return "a lock on " + b.Wait.Catalog
	}
	wants := map[string]string{
		"relation": "a table", "transactionid": "a row", "tuple": "a row", "advisory": "an advisory lock", "virtualxid": "a transaction to end",
	}
	return cmp.Or(wants[cmp.Or(b.Session, &pgstat.Session{}).WaitEvent], "a lock")
}

// Walk visits the block and all behind it, each before those that wait for it.
func (b *Block) Walk(visit func(b *Block, depth int)) { b.walk(0, visit) }

func (b *Block) walk(depth int, visit func(*Block, int)) {
	visit(b, depth)
	for _, behind := range b.Behind {
		behind.walk(depth+1, visit)
	}
}

// BlockTrees returns the roots, the one that holds up the most first. It leaves out waits whose blockers are
// unknown, unless somebody waits for them in turn, and deadlocks, which the server ends by itself.
func BlockTrees(s *pgstat.Snapshot) []*Block {
	waits := s.LockWaits.OrZero()
	if len(waits) == 0 {
		return nil
	}
	blocks, waiters := map[int32]*Block{}, map[int32][]*Block{}
	for i, wait := range waits {
		blocks[wait.PID] = &Block{PID: wait.PID, Wait: &waits[i]}
	}
	var roots []*Block
	for _, wait := range waits {
		for _, pid := range wait.Blockers {
			blocks[pid] = cmp.Or(blocks[pid], &Block{PID: pid})
			blocker := blocks[pid]
			if waiters[pid] == nil && (blocker.Wait == nil || len(blocker.Wait.Blockers) == 0) {
				roots = append(roots, blocker)
			}
			waiters[pid] = append(waiters[pid], blocks[wait.PID])
		}
	}
	for i, session := range s.Sessions.OrZero() {
		if block := blocks[session.PID]; block != nil {
			block.Session = &s.Sessions.Value[i]
		}
	}
	for _, root := range roots {
		spread([]*Block{root}, waiters, func(_, _ *Block) { root.Holds++ })
	}
	slices.SortStableFunc(roots, func(a, b *Block) int { return cmp.Compare(b.Holds, a.Holds) })
	spread(roots, waiters, func(blocker, waiter *Block) { blocker.Behind = append(blocker.Behind, waiter) })
	return roots
}

// spread reaches each waiter once, by the shortest way from one of the roots.
func spread(roots []*Block, waiters map[int32][]*Block, reach func(blocker, waiter *Block)) {
	reached := map[*Block]bool{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		for _, waiter := range waiters[queue[0].PID] {
			if !reached[waiter] {
				reached[waiter], queue = true, append(queue, waiter)
				reach(queue[0], waiter)
			}
		}
	}
}
