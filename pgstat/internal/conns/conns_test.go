package conns

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestAReadingIsNotStuckWhileItsQueueMoves(t *testing.T) {
	guest := connect.NewGuest(pgtest.Parse(t, pgtest.Start(t).AdminString()), Standing)
	defer guest.Close()
	c, on := New(guest), schedule.New(time.Second, schedule.NewBudget(1), pgstat.Steady)
	var sources []*schedule.Source[int]
	var lastTurn atomic.Int64
	query := func(ctx context.Context, _ *connect.Conn) error {
		began := time.Now()
		stalled := began.Sub(time.Unix(0, lastTurn.Swap(began.UnixNano()))) > 2*time.Second
		time.Sleep(250 * time.Millisecond) // a slow link
		for _, s := range sources {
			if missing := s.Latest().Missing; missing != nil && !stalled && time.Since(began) < time.Second {
				t.Error(missing)
			}
		}
		return ctx.Err()
	}
	read := func(ctx context.Context, meter *schedule.Meter) (int, error) { return 0, c.Use(ctx, meter, query) }
	for range 20 {
		sources = append(sources, schedule.NewSource(on, schedule.Tick, on.NewAccount(), read))
	}
	var readers sync.WaitGroup
	for _, s := range sources {
		readers.Go(func() { s.ReadIfDue(t.Context()) })
	}
	readers.Wait()
}
