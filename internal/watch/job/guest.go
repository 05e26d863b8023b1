package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// A Guest is how a job reaches a server: directly, and without taking the last free slot or waiting for a catalog.
type Guest struct {
	*connect.Guest
	Port    uint16
	dataDir string
	purpose connect.Purpose
}

// Guest returns one for the server in dataDir or, if that is empty, for the one that watch records. Close it after the work.
func (e Env) Guest(dataDir string, purpose connect.Purpose) (*Guest, error) {
	config := e.Server()
	if config == nil {
		return nil, errors.New("watch has not reached the server yet")
	}
	if e.ServesAll && dataDir != "" {
		server, running := postmaster.In(dataDir)
		if !running {
			return nil, errors.New("the server is not running")
		}
		there := connect.With(config.ConnString(), "host", cmp.Or(server.SocketDir, "localhost"))
		other, err := connect.Parse(connect.With(there, "port", fmt.Sprint(server.Port)))
		if err != nil {
			return nil, err
		}
		config = &other
	}
	purpose.Writes = true
	standing := connect.Purpose{Name: purpose.Name, LockTimeout: time.Second, StatementTimeout: purpose.StatementTimeout}
	return &Guest{connect.NewGuest(*config, standing), config.Port, dataDir, purpose}, nil
}

// Ask runs f outside the databases of the applications.
func (g *Guest) Ask(ctx context.Context, f connect.Func) error { return g.Use(ctx, g.checked(f)) }

// Enter runs f in a database, where it may write.
func (g *Guest) Enter(ctx context.Context, database string, f connect.Func) error {
	return g.Visit(ctx, database, g.purpose, g.checked(f))
}

func (g *Guest) checked(f connect.Func) connect.Func {
	return func(ctx context.Context, conn *connect.Conn) error {
		if conn.Pooled {
			return errors.New("this is a connection through a pooler: give watch the server's own port")
		}
		if g.dataDir != "" {
			server, _ := postmaster.Holder(g.dataDir)
			if server == 0 || !postmaster.IsChild(int(conn.PgConn().PID()), server) {
				return errors.New("the connection leads to another server than that in " + g.dataDir + ": give watch its port")
			}
		}
		return f(ctx, conn)
	}
}
