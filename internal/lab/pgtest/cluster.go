package pgtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// Every cluster has an application: a database, and a role with no special rights.
const (
	Database  = "erp"
	App       = "erp_app"
	Superuser = sandbox.Superuser
)

// A Cluster is a running server with an fstab and a state directory of its own.
type Cluster struct {
	*sandbox.Cluster
	Folder   *sandbox.Folder
	Fstab    string
	StateDir string

	t testing.TB
}

// Fstab is what a cluster's fstab holds at first.
const Fstab = "# static file systems\nUUID=0b1c2d3e  /  ext4  errors=remount-ro  0  1\n"

// BinDir returns the directory of the server under test.
func BinDir(t testing.TB) string {
	t.Helper()
	dir, err := sandbox.FindBinDir()
	Must(t, err)
	return dir
}

// BinDirOf returns the directory of a major version that make test-deps installed.
func BinDirOf(t testing.TB, major int) string {
	t.Helper()
	dir := fmt.Sprintf("/usr/lib/postgresql/%d/bin", major)
	if _, err := os.Stat(dir + "/initdb"); err != nil {
		tools := os.Getenv("PGTEMPEST_TOOLS")
		if tools == "" {
			tools = "/opt/pgtempest-test"
		}
		dir = fmt.Sprintf("%s/pg%d/bin", tools, major)
	}
	_, err := os.Stat(dir + "/initdb")
	Need(t, err == nil, fmt.Sprintf("PostgreSQL %d: run make test", major))
	return dir
}

// Start runs a cluster, with lines added to its postgresql.conf. Such clusters
// are copies of one another, and so have the same system identifier. A test that makes a
// standby needs StartFresh, or setup in other tests takes that standby for one of theirs.
func Start(t testing.TB, configuration ...string) *Cluster {
	t.Helper()
	c := Empty(t, BinDir(t))
	c.Run("/bin/cp", "-a", template(t), c.DataDir())
	c.Configure(configuration...)
	c.Up()
	return c
}

// StartFresh is Start with its own initdb, from the binaries in binDir.
func StartFresh(t testing.TB, binDir string, configuration ...string) *Cluster {
	t.Helper()
	c := Empty(t, binDir)
	c.initialise(configuration...)
	return c
}

// Empty returns a cluster that has no data directory yet.
func Empty(t testing.TB, binDir string) *Cluster {
	t.Helper()
	folder := Folder(t)
	server, err := folder.NewCluster("pg", binDir)
	Must(t, err)
	c := &Cluster{Cluster: server, Folder: folder, Fstab: folder.Path + "/fstab", StateDir: folder.Path + "/state", t: t}
	Must(t, os.WriteFile(c.Fstab, []byte(Fstab), 0o644))
	t.Cleanup(func() {
		c.Stop(sandbox.Immediate)
		log := c.Log()
		if t.Failed() && log != "" {
			t.Logf("the end of the server's log:\n%s", log[max(0, len(log)-1500):])
		}
	})
	return c
}

func (c *Cluster) initialise(configuration ...string) {
	Must(c.t, c.Init(context.Background()))
	c.Configure("fsync = off", "shared_buffers = 16MB", "lc_messages = 'C'")
	c.Configure(configuration...)
	c.Up()
	admin := c.Connect("postgres", Superuser)
	admin.Exec("CREATE ROLE "+App+" LOGIN", "CREATE DATABASE "+Database+" OWNER "+App)
	admin.Close()
}

var templateCluster struct {
	sync.Mutex
	dataDir string
}

func template(t testing.TB) string {
	templateCluster.Lock()
	defer templateCluster.Unlock()
	if templateCluster.dataDir == "" {
		server, err := shared.NewCluster("template", BinDir(t))
		Must(t, err)
		c := &Cluster{Cluster: server, t: t}
		c.initialise()
		c.Stop(sandbox.Fast)
		templateCluster.dataDir = c.DataDir()
	}
	return templateCluster.dataDir
}

// Up starts the server, with settings on its command line if any.
func (c *Cluster) Up(settings ...string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	Must(c.t, c.Start(ctx, settings...))
}

// Contain restarts the server so that this host cannot find its processes by their
// pids. A monitor then takes it for a remote one. It needs root.
func (c *Cluster) Contain() {
	c.Stop(syscall.SIGINT)
	c.Wrapper = []string{"/usr/bin/unshare", "--pid", "--fork", "--kill-child",
		"setpriv", fmt.Sprint("--reuid=", c.UID), fmt.Sprint("--regid=", c.GID), "--clear-groups", "--pdeathsig=QUIT"}
	c.Up()
	c.t.Cleanup(func() {
		c.Stop(syscall.SIGKILL) // unshare passes no other signal on, and ends before the server does
		Until(c.t, "the server's processes have ended", func() bool {
			left, err := postmaster.Users(c.DataDir(), c.DataDir(), c.UID)
			return err == nil && len(left) == 0
		})
	})
}

// Configure adds lines to postgresql.conf. It does not reload.
func (c *Cluster) Configure(lines ...string) {
	c.t.Helper()
	file, err := os.OpenFile(filepath.Join(c.DataDir(), "postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	Must(c.t, err)
	_, err = file.WriteString(strings.Join(lines, "\n") + "\n")
	Must(c.t, err)
	Must(c.t, file.Close())
}

// Run runs a program as the server's account and returns what it printed.
func (c *Cluster) Run(program string, args ...string) string {
	c.t.Helper()
	output, err := c.Command(context.Background(), program, args...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}

// Log returns the server's log so far.
func (c *Cluster) Log() string {
	log, _ := os.ReadFile(c.LogFile()) // there is none before the first start
	return string(log)
}

// AdminString reaches the application's database as the superuser.
func (c *Cluster) AdminString() string { return c.ConnString(Database, Superuser) }

// AppString reaches the application's database as the application.
func (c *Cluster) AppString() string { return c.ConnString(Database, App) }

// Age writes into the catalog what 1.9 billion transactions would have left there for a table. It needs autovacuum off.
func (c *Cluster) Age(database, table string) {
	c.t.Helper()
	const old = "((txid_current() + 4294967296 - 1900000000) % 4294967296)::text::xid"
	admin := c.Connect(database, Superuser)
	defer admin.Close()
	admin.Exec("UPDATE pg_class SET relfrozenxid = "+old+" WHERE relname = '"+table+"'",
		"UPDATE pg_database SET datfrozenxid = "+old+" WHERE datname = current_database()")
}
