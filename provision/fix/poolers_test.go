package fix_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

func unusedPort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func clusterOnTCP(t *testing.T) *pgtest.Cluster {
	c := pgtest.Start(t)
	c.Stop(syscall.SIGINT)
	c.Port = unusedPort(t)
	c.Up("listen_addresses=127.0.0.1")
	return c
}

func runPooler(t *testing.T, c *pgtest.Cluster, program string, args ...string) {
	_, err := exec.LookPath(program)
	pgtest.Need(t, err == nil, program)
	cmd := c.Command(t.Context(), program, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // so that it frees its shared memory
	ended, err := sandbox.Start(cmd)
	pgtest.Must(t, err)
	t.Cleanup(func() { <-ended })
}

func wantRefusedFor(t *testing.T, err error, words string) {
	t.Helper()
	refusal, ok := errors.AsType[*provision.RefusalError](err)
	if !ok || !strings.Contains(refusal.Error()+strings.Join(refusal.Commands, " "), words) {
		t.Errorf("got %v, want a refusal with %q", err, words)
	}
}

// startPgpool returns a way through it. It reaches the server, and is reached, at host.
func startPgpool(t *testing.T, c *pgtest.Cluster, host string) (connString string) {
	port := unusedPort(t)
	pgtest.Must(t, os.WriteFile(c.Home+"/pgpool.conf", fmt.Appendf(nil, `backend_clustering_mode = 'raw'
		listen_addresses = '127.0.0.1'
		port = %d
		socket_dir = '%[2]s'
		pcp_listen_addresses = ''
		pcp_socket_dir = '%[2]s'
		pid_file_name = '%[2]s/pgpool.pid'
		logdir = '%[2]s'
		pool_passwd = ''
		num_init_children = 3
		reset_query_list = 'ABORT; DISCARD ALL'
		backend_hostname0 = '%s'
		backend_port0 = %d
		`, port, c.Home, host, c.Port), 0o644))
	runPooler(t, c, "/usr/sbin/pgpool", "-n", "-f", c.Home+"/pgpool.conf", "-F", os.DevNull)
	return fmt.Sprintf("host=%s port=%d dbname=erp user=postgres sslmode=disable", host, port)
}

func sessionOf(t *testing.T, connString string) (s fix.Session) {
	var conn *pgx.Conn
	pgtest.Eventually(t, func() (err error) {
		conn, err = pgx.Connect(t.Context(), connString)
		return err
	})
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	const self = "select pid, backend_start from pg_stat_activity where pid = pg_backend_pid()"
	pgtest.Must(t, conn.QueryRow(t.Context(), self).Scan(&s.PID, &s.Started))
	return s
}

func TestPgpoolOnAnotherHostIsSuspectedFromItsResetStatement(t *testing.T) {
	c := pgtest.Start(t)
	c.Contain()
	through := startPgpool(t, c, c.Home)
	pooled := sessionOf(t, through)
	target := provision.Target{Server: pgtest.Parse(t, c.AdminString()), StateDir: c.StateDir}
	_, err := fix.PlanEndSession(t.Context(), target, pooled)
	pgtest.Must(t, err)
	c.Run("psql", through, "-c", "select")
	pgtest.Until(t, "it is suspected", func() bool {
		_, err := fix.PlanEndSession(t.Context(), target, pooled)
		return strings.Contains(fmt.Sprint(err), "may come through Pgpool-II")
	})
}

func TestASessionOfPgpoolIsEndedOnlyIfItIsNamed(t *testing.T) {
	for _, way := range []string{"socket", "tcp"} {
		t.Run(way, func(t *testing.T) {
			c := clusterOnTCP(t)
			host := map[string]string{"socket": c.Home, "tcp": "127.0.0.1"}[way]
			through := startPgpool(t, c, host)
			pooled, direct := sessionOf(t, through), sessionOf(t, fmt.Sprintf("%s port=%d", through, c.Port))
			target := provision.Target{Server: pgtest.Parse(t, c.AdminString()), StateDir: c.StateDir}

			_, err := fix.PlanEndSession(t.Context(), target, direct)
			pgtest.Must(t, err)
			_, err = fix.PlanEndSession(t.Context(), target, pooled)
			wantRefusedFor(t, err, "comes through Pgpool-II")
			_, err = fix.PlanRecycle(t.Context(), target, poolOf(pooled.PID))
			wantRefusedFor(t, err, "comes through Pgpool-II")
			pooled.Named = true
			plan, err := fix.PlanEndSession(t.Context(), target, pooled)
			pgtest.Must(t, err)
			if !strings.Contains(plan.Warnings[0], "fail over") {
				t.Errorf("the review says %q", plan.Warnings)
			}

			target.Server = pgtest.Parse(t, through)
			_, err = fix.PlanEndSession(t.Context(), target, direct)
			wantRefusedFor(t, err, "goes through a pooler")
		})
	}
}

func TestRecyclingSparesListenersAndCursors(t *testing.T) {
	c := pgtest.Start(t)
	target := provision.Target{Server: pgtest.Parse(t, c.AdminString()), StateDir: c.StateDir, Wait: time.Second}
	const large = "DECLARE c CURSOR WITH HOLD FOR SELECT generate_series(1, 20000)"
	for why, statements := range map[string][]string{
		"listens":           {"set timezone = 'UTC'; listen jobs"},
		"may hold a cursor": {"BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT 1; COMMIT"},
		"holds a cursor":    {"SET work_mem = 64", large, "SELECT 1"},
	} {
		session := c.App()
		session.Exec(statements...)
		_, err := fix.PlanRecycle(t.Context(), target, poolOf(session.PID))
		wantRefusedFor(t, err, why)
	}
}

func TestPgBouncerIsFoundBehindIncludesAndListsOfHosts(t *testing.T) {
	c := clusterOnTCP(t)
	hostname, err := os.Hostname()
	pgtest.Must(t, err)
	files := map[string]string{
		"pgbouncer.ini": fmt.Sprintf("[databases]\n%%include pools\n[pgbouncer]\nauth_type = trust\nunix_socket_dir = %s\n", c.Home),
		"pools":         fmt.Sprintf("erp = host=192.0.2.1,127.0.0.1 port=%d\n%%include %s/more\n", c.Port, c.Home),
		"more": fmt.Sprintf("hr = host=%s port=%d\nfar = host=192.0.2.1 port=%[2]d\nnear = host=/run/none port=%[2]d\n",
			hostname, c.Port),
	}
	for name, content := range files {
		pgtest.Must(t, os.WriteFile(c.Home+"/"+name, []byte(content), 0o644))
	}
	runPooler(t, c, "/usr/sbin/pgbouncer", "-q", "pgbouncer.ini")
	server, _ := postmaster.In(c.DataDir())
	pgtest.Until(t, "it is found", func() bool { return pgbouncer.Find(server).Reconnect("erp") != "" })
	for database, want := range map[string]bool{"hr": true, "far": false, "near": false} {
		if got := pgbouncer.Find(server).Reconnect(database); (got != "") != want {
			t.Errorf("for %s: %q", database, got)
		}
	}
}

func poolOf(pid int32) fix.Pool { return fix.Pool{Work: map[int32]fix.Work{pid: {Ever: 1}}} }
