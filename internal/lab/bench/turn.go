package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
)

// A testCluster is the throwaway cluster, ready to be measured.
type testCluster struct {
	connString string
	device     uint64 // beneath its data directory
}

const ramTablespace = "ram"

func (r testCluster) prepare(ctx context.Context) error {
	// Make the WAL files now, as a server in use has them. Making one later would stall a turn.
	const walFiles = 8 // enough for a round
	return r.exec(ctx, slices.Concat(
		[]string{"CREATE TABLESPACE " + ramTablespace + " LOCATION '" + ramLocation + "'",
			"CREATE TABLE ordinary " + columns, "INSERT INTO ordinary VALUES (1, 'name', 'note')"},
		slices.Repeat([]string{"UPDATE ordinary SET note = note", "SELECT pg_switch_wal()"}, walFiles),
	)...)
}

// recycleWAL frees the WAL files for the next round.
func (r testCluster) recycleWAL(ctx context.Context) error { return r.exec(ctx, "CHECKPOINT") }

// vacuumCatalogs removes the dead rows of one workload, which would slow the next.
func (r testCluster) vacuumCatalogs(ctx context.Context) error {
	return r.exec(ctx, "VACUUM pg_class, pg_attribute, pg_type, pg_depend, pg_index, pg_constraint, pg_statistic")
}

func (r testCluster) exec(ctx context.Context, statements ...string) error {
	c, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close(ctx)
	return c.exec(ctx, statements...)
}

// A sample is the outcome of one turn. Costs are for one operation, and NaN where unknown.
type sample struct{ perSecond, p99Seconds, writtenBytes, kernelSeconds float64 }

// turn runs a script on new connections, for a length of time and to the end of the last pass.
func (r testCluster) turn(ctx context.Context, s script, inRAM bool, length time.Duration) (sample, error) {
	for range s.idle {
		c, err := r.dial(ctx)
		if err != nil {
			return sample{}, err
		}
		defer c.close(ctx)
	}
	var clients []*client
	var backends []int32
	for range s.clients {
		c, err := r.dial(ctx)
		if err != nil {
			return sample{}, err
		}
		defer c.close(ctx)
		if err := c.prepare(ctx, s, inRAM); err != nil {
			return sample{}, err
		}
		clients, backends = append(clients, c), append(backends, int32(c.PID()))
	}
	bystander, err := r.dial(ctx)
	if err != nil {
		return sample{}, err
	}
	defer bystander.close(ctx)
	finished := make(chan struct{})
	var watching, working errgroup.Group
	if s.latency == OfBystander {
		watching.Go(func() error { return bystander.readAsBystander(ctx, finished) })
	}

	written, kernel := bytesWritten(r.device), kernelSeconds(backends)
	end := time.Now().Add(length)
	for _, c := range clients {
		working.Go(func() error { return c.repeat(ctx, s, end) })
	}
	err = working.Wait()
	written, kernel = bytesWritten(r.device)-written, kernelSeconds(backends)-kernel
	close(finished)
	if err := cmp.Or(err, watching.Wait()); err != nil {
		return sample{}, err
	}

	var operations, perSecond float64
	var latencies []time.Duration
	for _, c := range clients {
		done := float64(len(c.latencies) * max(s.operations, 1))
		operations, perSecond, latencies = operations+done, perSecond+done/c.elapsed.Seconds(), append(latencies, c.latencies...)
	}
	if s.latency == OfBystander {
		latencies = bystander.latencies
	}
	return sample{perSecond, p99(latencies).Seconds(), written / operations, kernel / operations}, nil
}

func p99(latencies []time.Duration) time.Duration {
	slices.Sort(latencies)
	return latencies[int(math.Ceil(0.99*float64(len(latencies))))-1]
}

// A client sends one statement at a time in the simple protocol, as pgbench does. BenchmarkAgainstPgbench compares the two.
type client struct {
	*pgconn.PgConn
	latencies []time.Duration
	elapsed   time.Duration
}

func (r testCluster) dial(ctx context.Context) (*client, error) {
	conn, err := pgconn.Connect(ctx, r.connString)
	return &client{PgConn: conn}, err
}

func (c *client) close(ctx context.Context) {
	// Drop the tables now. Otherwise the exiting backend would drop them during the next turn.
	_ = c.exec(ctx, "DISCARD TEMP") // a broken connection fails the turn by itself
	_ = c.Close(ctx)
}

func (c *client) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if err := c.Exec(ctx, statement).Close(); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func (c *client) prepare(ctx context.Context, s script, inRAM bool) error {
	if inRAM {
		if err := c.exec(ctx, "SET temp_tablespaces = "+ramTablespace); err != nil {
			return err
		}
	}
	if err := c.exec(ctx, s.setup...); err != nil {
		return err
	}
	// PostgreSQL silently falls back to the disk, and the run would then compare disk with disk.
	results, err := c.Exec(ctx, "CREATE TEMP TABLE probe () ON COMMIT DROP; SELECT pg_relation_filepath('probe')").ReadAll()
	if err != nil {
		return err
	}
	if strings.HasPrefix(string(results[1].Rows[0][0]), "pg_tblspc/") != inRAM {
		return errors.New("the throwaway cluster put a temp table in the wrong tablespace")
	}
	if s.long {
		return nil
	}
	return c.exec(ctx, s.pass...)
}

func (c *client) repeat(ctx context.Context, s script, end time.Time) error {
	untimed := 0
	if s.latency == OfTruncate {
		untimed = len(s.pass) - 1
	}
	for start := time.Now(); len(c.latencies) == 0 || time.Now().Before(end); c.elapsed = time.Since(start) {
		if err := c.exec(ctx, s.pass[:untimed]...); err != nil {
			return err
		}
		if err := c.timed(ctx, s.pass[untimed:]...); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) readAsBystander(ctx context.Context, finished <-chan struct{}) error {
	for {
		if err := c.timed(ctx, "SELECT name FROM ordinary WHERE id = 1"); err != nil {
			return err
		}
		select {
		case <-finished:
			return nil
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (c *client) timed(ctx context.Context, statements ...string) error {
	start := time.Now()
	err := c.exec(ctx, statements...)
	c.latencies = append(c.latencies, time.Since(start))
	return err
}
