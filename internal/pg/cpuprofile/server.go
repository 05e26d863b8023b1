package cpuprofile

import (
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

var errElsewhere = errors.New("the server is none of the processes that can be seen here: a profile must run on the database host, with sudo")

// findServer returns the postmaster's pid. A server that is too busy to answer is found by its address.
func findServer(ctx context.Context, connString string) (int, error) {
	pid, err := askServer(ctx, connString)
	if err == nil || errors.Is(err, errElsewhere) || ctx.Err() != nil {
		return pid, err
	}
	address, _ := connect.AddressOf(connString) // no server listens at a bad one
	if process, notFound := postmaster.Listening(address.Host, address.Port); notFound == nil {
		return process.PID, nil
	}
	return 0, err
}

func askServer(ctx context.Context, connString string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := connect.DialMaintenanceDB(ctx, connString, connect.Purpose{Name: "profile", LockTimeout: time.Second})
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
