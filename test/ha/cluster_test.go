//go:build ha

// Package ha tests pgtempest with real Patroni, etcd and pgBackRest. Run it with make test-ha.
package ha

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A cluster is Patroni on two nodes, with a WAL archive. It has the databases erp and crm.
type cluster struct {
	t                *testing.T
	folder, hostDir  string
	etcdPort         int
	password         string
	nodes            []*node
	primary, standby *node
	storm            *storm.Storm
	expected         string // harm that the test brings about on purpose
}

func (c *cluster) home() string     { return c.hostDir + "/pg" }
func (c *cluster) dataDir() string  { return c.home() + "/main" }
func (c *cluster) location() string { return c.home() + "/temp_ram_main" }

// startCluster returns a cluster under a storm, that pgtempest has not touched.
func startCluster(t *testing.T) *cluster {
	t.Parallel()
	pgtest.NeedRoot(t)
	folder := pgtest.Folder(t).Path
	c := &cluster{t: t, folder: folder, hostDir: folder + "/host", etcdPort: freePort(t), password: rand.Text()}
	pgtest.Must(t, os.Mkdir(c.hostDir, 0o755))
	c.makeServerDir(folder + "/repo")
	client, peer := fmt.Sprint("http://127.0.0.1:", c.etcdPort), fmt.Sprint("http://127.0.0.1:", freePort(t))
	etcd := c.startDaemon("etcd", exec.Command("etcd", "--data-dir", folder+"/etcd", "--unsafe-no-fsync",
		"--initial-cluster", "default="+peer, "--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer))
	etcd.await("ready to serve client requests")

	c.primary, c.standby = c.addNode("one"), c.addNode("two")
	c.primary.startPatroni()
	c.primary.awaitRole("primary")
	c.primary.shell("pgbackrest stanza-create")
	c.primary.shell(fmt.Sprintf("createuser %[1]s; createdb -O %[1]s erp; createdb -O %[1]s crm", pgtest.App))
	c.standby.startPatroni()
	c.awaitReplication()
	c.startStorm()
	t.Cleanup(func() { c.stopStorm(); c.checkLogs() })
	return c
}

// startPreparedCluster has the RAM disk of erp on both nodes. It follows the manual.
func startPreparedCluster(t *testing.T) *cluster {
	c := startCluster(t)
	c.standby.prepareAsStandby(c.flagsForStandbys("erp"))
	c.setUpPrimary()
	return c
}

const exitRefused = 3

// flagsForStandbys are those that the primary prints when it refuses to set up a database.
func (c *cluster) flagsForStandbys(database string) string {
	refusal := c.primary.want(c.primary.pgtempest("setup --yes --size 16M -d "+database), exitRefused, "pgtempest setup --location")
	return regexp.MustCompile(`pgtempest setup (--location .*)`).FindStringSubmatch(refusal)[1]
}

func (c *cluster) makeServerDir(path string) {
	pgtest.Must(c.t, exec.Command("install", "-d", "-o", "postgres", "-g", "postgres", "-m", "700", path).Run())
}

// prepareAsStandby must finish with no edit-config.
func (n *node) prepareAsStandby(flags string) {
	n.t.Helper()
	if n.follower == nil {
		n.startFollower()
	}
	if output := n.want(n.pgtempest("setup --yes --wait 20 "+flags), 0, "Done"); strings.Contains(output, "patronictl edit-config") {
		n.t.Errorf("the standby asks for an edit-config:\n%s", output)
	}
}

// setUpPrimary makes the one edit-config that the procedure needs.
func (c *cluster) setUpPrimary() {
	n := c.primary
	n.startFollower()
	n.runWithEditConfig("setup", "-d erp --size 16M --standbys-ready", "temp_tablespaces=temp_ram")
	c.awaitReplication()
	c.wantTempTablesInRAM("erp")
}

// runWithEditConfig runs a command that must ask for one change of Patroni's configuration, and makes that change.
func (n *node) runWithEditConfig(command, flags, setting string) {
	n.t.Helper()
	run := n.startDaemon(command, n.pgtempest(command+" --yes "+flags))
	run.await("waiting for you to make this change")
	run.await("patronictl edit-config --pg " + setting + "\n")
	n.shell("patronictl edit-config --force --pg " + setting)
	if err := <-run.ended; err != nil {
		n.t.Fatalf("%s on %s: %v", command, n.name, err)
	}
}

func (c *cluster) startStorm() {
	var hosts, ports []string
	for _, n := range c.nodes {
		hosts, ports = append(hosts, n.dir+"/pg"), append(ports, fmt.Sprint(n.port))
	}
	primary := fmt.Sprintf("host=%s port=%s target_session_attrs=read-write", strings.Join(hosts, ","), strings.Join(ports, ","))
	c.storm = storm.Start(c.t.Context(), primary+" dbname=erp user="+pgtest.App,
		storm.Client{Name: "pool", Habit: storm.Pooled(10, 500), Pause: 200 * time.Millisecond, Lifetime: 5 * time.Second},
		storm.Client{Name: "pool", Habit: storm.Pooled(10, 500), Pause: 200 * time.Millisecond, Lifetime: 5 * time.Second},
		storm.Client{Name: "report", Habit: storm.CreateAndDrop, Pause: 200 * time.Millisecond})
}

// stopStorm leaves its failures aside, since a failover ends connections. checkLogs finds those that matter.
func (c *cluster) stopStorm() { c.storm.Stop() }

var harm = regexp.MustCompile(`(?m)^.*(PANIC|No space left|resource busy|exists but is not empty|Failed to rewind|` +
	`pg_rewind exit code=[^0]|pg_rewind: (?:error|fatal)|(ERROR|FATAL): .*(pg_tblspc|tablespace)|Too late|Cannot mount|stays mounted).*$`)

// checkLogs looks at what the servers, Patroni and the followers have said.
func (c *cluster) checkLogs() {
	logs, _ := filepath.Glob(c.folder + "/*-*.log") // the pattern is constant
	for _, file := range logs {
		log, err := os.ReadFile(file)
		pgtest.Must(c.t, err)
		for _, match := range harm.FindAllStringSubmatch(string(log), -1) {
			if match[1] != c.expected {
				c.t.Errorf("%s: %s", filepath.Base(file), match[0])
				break
			}
		}
	}
}

func (n *node) askPatroni(page string) ([]byte, error) {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/%s", n.apiPort, page))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("on %s, Patroni answers /%s with %s", n.name, page, response.Status)
	}
	return io.ReadAll(response.Body)
}

func (n *node) awaitRole(role string) {
	n.t.Helper()
	pgtest.Eventually(n.t, func() error {
		_, err := n.askPatroni(role)
		return err
	})
}

// ask runs statements on a new connection, and returns the value that the last one gives.
func ask[T any](n *node, database, role string, statements ...string) (value T, conn *pgx.Conn, err error) {
	ctx := context.Background()
	conn, err = pgx.Connect(ctx, fmt.Sprintf("host=%s/pg port=%d dbname=%s user=%s", n.dir, n.port, database, role))
	if err != nil {
		return value, nil, err
	}
	n.t.Cleanup(func() { conn.Close(ctx) })
	for _, statement := range statements[:len(statements)-1] {
		if _, err = conn.Exec(ctx, statement); err != nil {
			return value, conn, err
		}
	}
	err = conn.QueryRow(ctx, statements[len(statements)-1]).Scan(&value)
	return value, conn, err
}

// awaitReplication waits until a new row has reached the standby, and Patroni would let it take over.
func (c *cluster) awaitReplication() {
	c.t.Helper()
	c.primary.awaitRole("primary")
	mark := rand.Text()
	c.primary.await("CREATE TABLE IF NOT EXISTS marks (mark text)", "INSERT INTO marks VALUES ('"+mark+"') RETURNING true")
	c.standby.await("select exists (select from marks where mark = '" + mark + "') " +
		"and exists (select from pg_stat_wal_receiver where status = 'streaming')")
	c.standby.awaitRole("replica")
	running := regexp.MustCompile(`"name": "` + c.standby.name + `", "role": "replica", "state": "(running|streaming)"`)
	pgtest.Eventually(c.t, func() error {
		members, err := c.primary.askPatroni("cluster")
		if err == nil && !running.Match(members) {
			err = fmt.Errorf("etcd does not have the standby as running: %s", members)
		}
		return err
	})
}

// await runs statements until the last one gives true.
func (n *node) await(statements ...string) {
	n.t.Helper()
	pgtest.Eventually(n.t, func() error {
		holds, conn, err := ask[bool](n, "postgres", pgtest.Superuser, statements...)
		if conn != nil {
			conn.Close(context.Background())
		}
		if err == nil && !holds {
			err = fmt.Errorf("on %s this is false: %v", n.name, statements)
		}
		return err
	})
}

// wantTempTablesInRAM does not wait for that: the first table of a new connection must be there.
func (c *cluster) wantTempTablesInRAM(databases ...string) {
	c.t.Helper()
	for _, database := range databases {
		file, conn, err := ask[string](c.primary, database, pgtest.App,
			"CREATE TEMP TABLE draft AS SELECT 1", "select pg_relation_filepath('draft')")
		pgtest.Must(c.t, err)
		fileSystem := c.primary.asRoot("stat", "-f", "-c", "%t", filepath.Join(c.dataDir(), file))
		c.primary.want(fileSystem, 0, fmt.Sprintf("%x", unix.TMPFS_MAGIC))
		conn.Close(context.Background())
	}
	before := c.storm.Statements()
	pgtest.Until(c.t, "the storm goes on", func() bool { return c.storm.Statements() > before })
}

func (c *cluster) switchOver() {
	c.t.Helper()
	c.primary.shell(fmt.Sprintf("patronictl switchover --force --leader %s --candidate %s", c.primary.name, c.standby.name))
	c.awaitTakeOver()
	c.awaitReplication()
}

func (c *cluster) awaitTakeOver() {
	c.t.Helper()
	c.primary, c.standby = c.standby, c.primary
	c.primary.awaitRole("primary")
	c.primary.await("select not pg_is_in_recovery()")
}

// failOver kills the primary's postmaster, and leaves the rest to Patroni.
func (c *cluster) failOver() {
	c.t.Helper()
	c.primary.patroni.skipLog()
	c.primary.divergeUntil(c.primary.killServer)
	c.awaitTakeOver()
}

// divergeUntil writes WAL that the standby never gets, so that a rewind is needed after the kill.
func (n *node) divergeUntil(kill func()) {
	n.t.Helper()
	sender, _, err := ask[int](n, "postgres", pgtest.Superuser, "select pid from pg_stat_replication")
	pgtest.Must(n.t, err)
	pgtest.Must(n.t, syscall.Kill(sender, syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(sender, syscall.SIGKILL) }() // a dying postmaster may have ended it
	n.await("INSERT INTO marks VALUES ('lost') RETURNING true")
	kill()
}

// awaitRewind waits until the old primary has rejoined by pg_rewind.
func (c *cluster) awaitRewind() {
	c.t.Helper()
	c.standby.patroni.await("pg_rewind exit code=")
	c.standby.patroni.await("pg_rewind exit code=0")
	c.awaitReplication()
}

func (n *node) stopPatroni() { n.patroni.end(syscall.SIGTERM) }
