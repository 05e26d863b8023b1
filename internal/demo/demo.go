// Package demo stages a server that is drowning in temp tables, small enough for a laptop.
package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/internal/sandbox"
	"github.com/pgtempest/pgtempest/internal/storm"
)

const database, role = "erp", "erp_app"

// A Scene is a running cluster under a storm, with an fstab and a state directory of its own.
type Scene struct {
	ConnString, Fstab, StateDir string

	storm  *storm.Storm
	remove func()
}

// Start returns once the storm has begun.
func Start(ctx context.Context) (*Scene, error) {
	cluster, remove, err := sandbox.Throwaway(ctx, "shared_buffers=64MB", "max_wal_size=128MB", "autovacuum_naptime=20s")
	if err != nil {
		return nil, err
	}
	folder := filepath.Dir(cluster.Home)
	scene := &Scene{
		ConnString: cluster.ConnString(database, sandbox.Superuser),
		Fstab:      filepath.Join(folder, "fstab"), StateDir: filepath.Join(folder, "state"), remove: remove,
	}
	if err := scene.furnish(ctx, cluster); err != nil {
		remove()
		return nil, err
	}
	scene.storm = storm.Start(ctx, cluster.ConnString(database, role), clients()...)
	return scene, nil
}

func (s *Scene) furnish(ctx context.Context, cluster *sandbox.Cluster) error {
	conn, err := connect.Dial(ctx, cluster.ConnString("postgres", sandbox.Superuser), connect.Purpose{Name: "demo", Writes: true})
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, statement := range []string{"CREATE ROLE " + role + " LOGIN", "CREATE DATABASE " + database + " OWNER " + role} {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return os.WriteFile(s.Fstab, []byte("# The demo's own fstab. The machine's is not touched.\n/dev/sda1 / ext4 defaults 0 1\n"), 0o644)
}

// clients recycle their connections, so that files move to a RAM disk within a minute of its making.
func clients() []storm.Client {
	const ms = time.Millisecond
	clients := []storm.Client{
		{Name: "erp-import", Habit: storm.CreateAndDrop, Pause: 25 * ms, Lifetime: 20 * time.Second},
		{Name: "erp-posting", Habit: storm.OnCommitDelete, Pause: 20 * ms, Lifetime: 20 * time.Second},
		{Name: "erp-closing", Habit: storm.Pooled(6, 25000), Pause: 3 * time.Second, Lifetime: 30 * time.Second},
		{Name: "erp-report", Habit: storm.Spill, Pause: 9 * time.Second},
	}
	for i := range 8 {
		clients = append(clients, storm.Client{Name: "erp-pool", Habit: storm.Pooled(10+10*i, 100), Pause: 120 * ms, Lifetime: 30 * time.Second})
	}
	return clients
}

// Stop ends the storm and the server, and removes their files.
func (s *Scene) Stop() {
	s.storm.Stop()
	s.remove()
}
