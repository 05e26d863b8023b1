// Package demo stages a server that is drowning in temp tables, small enough for a laptop.
package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/internal/watch"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

const ms = time.Millisecond

// applications each have a database and a role. The first is the one in trouble.
var applications = []struct {
	database, role string
	clients        func() []storm.Client
}{{"erp", "erp_app", erpClients}, {"crm", "crm_app", crmClients}}

// A Scene is a running cluster under a storm, with an fstab and a state directory of its own.
type Scene struct {
	ConnString, Fstab, StateDir string

	storms    []*storm.Storm
	stopWatch func()
	remove    func()
}

// Start returns once the storm has begun.
func Start(ctx context.Context) (*Scene, error) {
	cluster, remove, err := sandbox.Throwaway(ctx, "shared_buffers=64MB", "max_wal_size=128MB", "autovacuum_naptime=20s")
	if err != nil {
		return nil, err
	}
	folder := filepath.Dir(cluster.Home)
	scene := &Scene{
		ConnString: cluster.ConnString(applications[0].database, sandbox.Superuser),
		Fstab:      filepath.Join(folder, "fstab"), StateDir: filepath.Join(folder, "state"), remove: remove,
	}
	if err := scene.prepare(ctx, cluster); err != nil {
		remove()
		return nil, err
	}
	for _, app := range applications {
		scene.storms = append(scene.storms, storm.Start(ctx, cluster.ConnString(app.database, app.role), app.clients()...))
	}
	scene.startWatch(ctx, cluster)
	return scene, nil
}

// startWatch stands in for the service, which the wizard must not install on the machine.
func (s *Scene) startWatch(ctx context.Context, cluster *sandbox.Cluster) {
	config := watch.Config{
		Connection: connect.Flags{Database: cluster.ConnString("", sandbox.Superuser)}, DataDir: cluster.DataDir(),
		Monitor: monitor.Config{Fstab: s.Fstab, StateDir: s.StateDir},
		Protect: sandbox.Isolated(), Follow: sandbox.Isolated(), Log: func(string) {},
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		defer crash.Guard()
		_ = watch.Run(ctx, config) // the console then says that nothing protects the RAM disks
	})
	s.stopWatch = func() {
		cancel()
		running.Wait()
	}
}

func (s *Scene) prepare(ctx context.Context, cluster *sandbox.Cluster) error {
	conn, err := connect.Dial(ctx, cluster.ConnString("postgres", sandbox.Superuser), connect.Purpose{Name: "demo", Writes: true})
	if err != nil {
		return err
	}
	defer conn.Close()
	var statements []string
	for _, app := range applications {
		statements = append(statements, "CREATE ROLE "+app.role+" LOGIN", "CREATE DATABASE "+app.database+" OWNER "+app.role)
	}
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return os.WriteFile(s.Fstab, []byte("# The demo's own fstab. The machine's is not touched.\n/dev/sda1 / ext4 defaults 0 1\n"), 0o644)
}

// erpClients recycle their connections, so that files move to a RAM disk within a minute of setup.
func erpClients() []storm.Client {
	clients := []storm.Client{
		{Name: "erp-import", Habit: storm.CreateAndDrop, Pause: 25 * ms, Lifetime: 20 * time.Second},
		{Name: "erp-posting", Habit: storm.OnCommitDelete, Pause: 20 * ms, Lifetime: 20 * time.Second},
		{Name: "erp-closing", Habit: storm.Pooled(6, 25000), Pause: 3 * time.Second, Lifetime: 30 * time.Second},
		{Name: "erp-report", Habit: storm.Spill, Pause: time.Second, Lifetime: 2 * time.Second},
	}
	for i := range 8 {
		clients = append(clients, storm.Client{Name: "erp-pool", Habit: storm.Pooled(10+10*i, 100), Pause: 120 * ms, Lifetime: 30 * time.Second})
	}
	return clients
}

func crmClients() []storm.Client {
	return []storm.Client{
		{Name: "crm-search", Habit: storm.CreateAndDrop, Pause: 400 * ms, Lifetime: 20 * time.Second},
		{Name: "crm-editor", Habit: leavesTransactionOpen, Pause: 15 * time.Second},
		{Name: "crm-mailer", Habit: touchesCustomer, Pause: 3 * time.Second},
		{Name: "crm-billing", Habit: touchesCustomer, Pause: 4 * time.Second},
		{Name: "crm-pool", Habit: storm.Pooled(12, 500), Pause: time.Second, Lifetime: 30 * time.Second},
	}
}

const touchCustomer = "UPDATE customers SET seen = now() WHERE id = 1"

// leavesTransactionOpen blocks the others for one round in three.
func leavesTransactionOpen(round int) []string {
	return [][]string{{"CREATE TABLE IF NOT EXISTS customers AS SELECT 1 id, now() seen"}, {"BEGIN", touchCustomer}, {"COMMIT"}}[round%3]
}

func touchesCustomer(round int) []string {
	if round == 0 {
		return nil // the table is not there yet
	}
	return []string{touchCustomer}
}

// Stop ends the service, the storm and the server, and removes their files.
func (s *Scene) Stop() {
	s.stopWatch()
	for _, running := range s.storms {
		running.Stop()
	}
	s.remove()
}
