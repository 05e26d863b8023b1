package cpuprofile

import (
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

var errElsewhere = errors.New("the server is none of the processes that can be seen here: " +
	"a profile must run on the database host, with sudo")

// findServer returns the postmaster's pid. A server that is too busy to answer is found by its address.
func findServer(ctx context.Context, config connect.Config) (int, error) {
	pid, err := askServer(ctx, config)
	if err == nil || errors.Is(err, errElsewhere) || ctx.Err() != nil {
		return pid, err
	}
	if process, notFound := postmaster.Listening(config.Host, config.Port); notFound == nil {
		return process.PID, nil
	}
	return 0, err
}

func askServer(ctx context.Context, config connect.Config) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := config.DialMaintenance(ctx, connect.Purpose{Name: "profile", LockTimeout: time.Second})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	row, err := connect.Row[struct {
		Backend int
		Started time.Time
	}](ctx, conn, `select pg_backend_pid(), pg_postmaster_start_time()`)
	if err != nil {
		return 0, err
	}
	pid, err := postmaster.PIDOfBackend(row.Backend, row.Started)
	if err != nil {
		return 0, errElsewhere
	}
	return pid, nil
}
