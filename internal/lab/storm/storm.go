// Package storm plays an application that abuses temp tables, for the demo and
// for tests. It must only ever be aimed at a throwaway cluster.
package storm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/text/crash"
)

// A Client is one connection of the application.
type Client struct {
	Name  string // its application_name
	Habit Habit
	Pause time.Duration // between rounds
	// Lifetime is roughly how long it keeps a connection. Zero means no limit.
	Lifetime time.Duration
}

// A Storm is a set of running clients.
type Storm struct {
	stop       context.CancelFunc
	clients    sync.WaitGroup
	statements atomic.Int64

	mu       sync.Mutex
	failures []error
}

// Start runs the clients until Stop.
func Start(ctx context.Context, connString string, clients ...Client) *Storm {
	ctx, stop := context.WithCancel(ctx)
	s := &Storm{stop: stop}
	for _, client := range clients {
		s.clients.Go(func() {
			defer crash.Guard()
			for ctx.Err() == nil {
				err := s.session(ctx, connString, client)
				if err != nil && ctx.Err() == nil {
					s.fail(fmt.Errorf("%s: %w", client.Name, err))
					sleep(ctx, 200*time.Millisecond)
				}
			}
		})
	}
	return s
}

// Statements counts those that have succeeded.
func (s *Storm) Statements() int64 { return s.statements.Load() }

// Stop ends the clients and returns the first failures that they met.
func (s *Storm) Stop() []error {
	s.stop()
	s.clients.Wait()
	return s.failures
}

func (s *Storm) fail(err error) {
	const mostKept = 20
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.failures) < mostKept {
		s.failures = append(s.failures, err)
	}
}

func (s *Storm) session(ctx context.Context, connString string, client Client) error {
	config, err := pgx.ParseConfig(connString)
	if err != nil {
		return err
	}
	config.RuntimeParams["application_name"] = client.Name
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(context.WithoutCancel(ctx))

	// Lifetimes vary, so that connections do not all turn over at once.
	retire := time.Now().Add(client.Lifetime/2 + rand.N(client.Lifetime+1))
	for round := 0; ctx.Err() == nil && (client.Lifetime == 0 || time.Now().Before(retire)); round++ {
		for _, statement := range client.Habit(round) {
			if _, err := conn.Exec(ctx, statement); err != nil {
				return fmt.Errorf("%s: %w", statement, err)
			}
			s.statements.Add(1)
		}
		sleep(ctx, client.Pause)
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	if d == 0 {
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
