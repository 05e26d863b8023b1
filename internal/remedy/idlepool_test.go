//go:build slow

package remedy_test

import (
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
)

// It runs alone, because it needs a share of the machine's CPU.
func TestAnIdlePoolPaysForChurn(t *testing.T) {
	r := rigOn(t, pgtest.Start(t, "max_connections = 200"))
	var pool []*pgtest.Session
	for range 150 {
		// Each invalidation makes a session go through its prepared statements.
		session := r.App()
		session.Exec("DO $$ BEGIN FOR i IN 1..50 LOOP EXECUTE format('PREPARE p%s AS SELECT 1 FROM pg_am', i); END LOOP; END $$")
		pool = append(pool, session)
	}
	r.clears(diagnose.IdlePoolCost)
	r.storm(storm.Client{Name: "import", Habit: storm.CreateAndDrop}, storm.Client{Name: "import", Habit: storm.CreateAndDrop})
	r.follows(diagnose.IdlePoolCost, "warning", "150 idle sessions take", "role erp_app", "about 10 connections")
	for _, session := range pool[10:] {
		session.Close()
	}
	pgtest.Must(t, lacks(r.lookFor(4*time.Second), diagnose.IdlePoolCost))
}
