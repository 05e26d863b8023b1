//go:build ha

package ha

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// A node is a host. In its mount namespace its own directory is at the cluster's
// hostDir, so every node has the same paths, as real ones do.
type node struct {
	*cluster
	name, dir         string
	port, apiPort     int
	namespace         *daemon
	patroni, follower *daemon
}

func (c *cluster) addNode(name string) *node {
	n := &node{cluster: c, name: name, dir: filepath.Join(c.folder, name), port: freePort(c.t), apiPort: freePort(c.t)}
	pgtest.Must(c.t, os.Mkdir(n.dir, 0o755))
	c.makeServerDir(n.dir + "/pg")
	n.write("fstab", pgtest.Fstab)
	n.write("patroni.yml", n.patroniConfig())
	n.write("pgbackrest.conf", n.pgBackRestConfig())
	// An empty /run hides the machine's systemd.
	n.namespace = c.startDaemon(name, exec.Command("unshare", "--mount", "sh", "-ec",
		`mount -t tmpfs tmpfs /run; mount --bind "$0" "$1"; echo ready; exec sleep infinity`, n.dir, c.hostDir))
	n.namespace.await("ready")
	c.t.Cleanup(n.killServer)
	c.nodes = append(c.nodes, n)
	return n
}

func freePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func (n *node) write(name, content string) {
	pgtest.Must(n.t, os.WriteFile(filepath.Join(n.dir, name), []byte(content), 0o644))
}

// path leads from outside to what the node has at path.
func (n *node) path(path string) string {
	return postmaster.Process{PID: n.namespace.cmd.Process.Pid}.Path(path)
}

func (n *node) asRoot(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--mount", "--target", fmt.Sprint(n.namespace.cmd.Process.Pid)}, args...)...)
	cmd.Env = []string{
		"PATH=" + pgtest.BinDir(n.t) + ":" + os.Getenv("PATH"), "HOME=" + n.home(), "LC_ALL=C.UTF-8",
		"PGHOST=" + n.home(), fmt.Sprint("PGPORT=", n.port), "PGUSER=" + pgtest.Superuser,
		"PATRONICTL_CONFIG_FILE=" + n.hostDir + "/patroni.yml",
		"PGBACKREST_CONFIG=" + n.hostDir + "/pgbackrest.conf", "PGBACKREST_STANZA=main",
	}
	return cmd
}

func (n *node) asServer(args ...string) *exec.Cmd {
	return n.asRoot(append([]string{"setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "--pdeathsig=TERM"}, args...)...)
}

func (n *node) pgtempest(line string) *exec.Cmd {
	program := []string{pgtest.Program(n.t), "--fstab", n.hostDir + "/fstab", "--state-dir", n.hostDir + "/state"}
	return n.asRoot(append(program, strings.Fields(line)...)...)
}

// want runs a command, and checks its exit code and that it says something.
func (n *node) want(cmd *exec.Cmd, code int, says string) string {
	n.t.Helper()
	result := pgtest.Finish(n.t, cmd)
	output := result.Stdout + result.Stderr
	if result.Code != code || !strings.Contains(output, says) {
		n.t.Fatalf("on %s, %v: want exit %d and %q, got %d:\n%s", n.name, cmd.Args[4:], code, says, result.Code, output)
	}
	return output
}

// shell runs a line as the server's account.
func (n *node) shell(line string) {
	n.t.Helper()
	n.want(n.asServer("sh", "-ec", line), 0, "")
}

func (n *node) startPatroni() {
	n.patroni = n.startDaemon(n.name+"-patroni", n.asServer("patroni", n.hostDir+"/patroni.yml"))
}

func (n *node) startFollower() {
	n.follower = n.startDaemon(n.name+"-follower", n.pgtempest("watch"))
	n.follower.await("RAM disk")
}

func (n *node) killServer() {
	if pid, _ := postmaster.Holder(n.path(n.dataDir())); pid != 0 {
		pgtest.Must(n.t, syscall.Kill(pid, syscall.SIGKILL))
	}
}

// crash kills Patroni and the server, so that the other node takes over once the leader's lease has run out.
func (n *node) crash() {
	n.patroni.end(syscall.SIGKILL)
	n.killServer()
}

// ramDisks lists where the node has a tmpfs in the location.
func (n *node) ramDisks() (paths []string) {
	table, err := postmaster.Process{PID: n.namespace.cmd.Process.Pid}.Mounts()
	pgtest.Must(n.t, err)
	for _, mount := range table {
		if mount.FSType == "tmpfs" && mounts.Within(mount.Mountpoint, n.location()) {
			paths = append(paths, mount.Mountpoint)
		}
	}
	return paths
}

func (n *node) awaitRAMDisks(count int) {
	n.t.Helper()
	pgtest.Until(n.t, fmt.Sprintf("%s has %d RAM disks", n.name, count), func() bool { return len(n.ramDisks()) == count })
}

// A daemon is a program that runs until it is ended, or the test is.
type daemon struct {
	t       *testing.T
	cmd     *exec.Cmd
	logFile string
	skipped int // how much of the log await ignores, such as the lines of earlier runs
	ended   <-chan error
}

func (c *cluster) startDaemon(name string, cmd *exec.Cmd) *daemon {
	d := &daemon{t: c.t, cmd: cmd, logFile: filepath.Join(c.folder, name+".log")}
	d.skipLog()
	firstRun := d.skipped == 0
	log, err := os.OpenFile(d.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	pgtest.Must(c.t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	d.ended, err = sandbox.Start(cmd)
	pgtest.Must(c.t, err)
	c.t.Cleanup(func() {
		d.end(syscall.SIGTERM)
		if c.t.Failed() && firstRun {
			c.t.Logf("the end of the log of %s:\n%s", name, tail(d.log()))
		}
	})
	return d
}

func (d *daemon) end(signal syscall.Signal) {
	_ = d.cmd.Process.Signal(signal) // it may have ended
	<-d.ended
}

func (d *daemon) log() string {
	log, _ := os.ReadFile(d.logFile) // there is none before the first start
	return string(log)
}

func (d *daemon) skipLog() { d.skipped = len(d.log()) }

// await waits for text in the log.
func (d *daemon) await(text string) {
	d.t.Helper()
	pgtest.Until(d.t, filepath.Base(d.logFile)+" has "+text, func() bool { return strings.Contains(d.log()[d.skipped:], text) })
}

// tail leaves out the line that Patroni writes every second.
func tail(log string) string {
	var kept strings.Builder
	for line := range strings.Lines(log) {
		if !strings.Contains(line, "INFO: no action") {
			kept.WriteString(line)
		}
	}
	return kept.String()[max(0, kept.Len()-2500):]
}
