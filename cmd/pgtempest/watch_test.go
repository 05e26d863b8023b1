package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/watch/history"
)

// A daemon is a program that runs until the test ends.
type daemon struct {
	t       *testing.T
	cmd     *exec.Cmd
	logFile string
	ended   <-chan error
}

func startDaemon(t *testing.T, cmd *exec.Cmd) *daemon {
	t.Helper()
	log, err := os.CreateTemp(t.TempDir(), "log")
	pgtest.Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	}
	ended, err := sandbox.Start(cmd)
	pgtest.Must(t, err)
	d := &daemon{t, cmd, log.Name(), ended}
	t.Cleanup(func() {
		_ = d.end(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("the log of %s:\n%s", filepath.Base(cmd.Path), d.log())
		}
	})
	return d
}

func (d *daemon) end(signal syscall.Signal) error {
	_ = d.cmd.Process.Signal(signal)
	return <-d.ended
}

// suspend waits for every thread, since they all run on until one of them gets a core and takes the signal.
func (d *daemon) suspend() {
	d.t.Helper()
	pgtest.Must(d.t, d.cmd.Process.Signal(syscall.SIGSTOP))
	pgtest.Until(d.t, "it is suspended", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", d.cmd.Process.Pid))
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(path string) bool {
			status, _ := os.ReadFile(path)
			return !strings.Contains(string(status), "State:\tT")
		})
	})
}

func (d *daemon) log() string {
	log, _ := os.ReadFile(d.logFile)
	return string(log)
}

// logs waits for a pattern, and returns its last group.
func (d *daemon) logs(pattern string) string {
	d.t.Helper()
	var match []string
	pgtest.Until(d.t, "the log has "+pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(d.log())
		return match != nil
	})
	return match[len(match)-1]
}

func (d *daemon) metricsAddress() string { return d.logs(`Serving http://(\S+)/metrics`) }

// serves waits until the metrics match a pattern, and returns them.
func (d *daemon) serves(pattern string) (page string) {
	d.t.Helper()
	pgtest.Eventually(d.t, func() (err error) {
		page, err = httpGet("http://" + d.metricsAddress() + "/metrics")
		if err == nil && !regexp.MustCompile("(?m)"+pattern).MatchString(page) {
			err = fmt.Errorf("no %s in\n%s", pattern, page)
		}
		return err
	})
	return page
}

func httpGet(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// watchedCluster is a cluster that is set up with a RAM disk of 16 MiB, whose path it also returns.
func watchedCluster(t *testing.T) (*pgtest.Cluster, string) {
	t.Helper()
	return withRAMDisk(t, pgtest.Start(t, smallBuffers))
}

// smallBuffers makes a temp table reach its file soon.
const smallBuffers = "temp_buffers = 1MB"

func withRAMDisk(t *testing.T, c *pgtest.Cluster) (*pgtest.Cluster, string) {
	t.Helper()
	if result := pgtest.Finish(t, c.Pgtempest("setup", "--size", "16M", "--role", pgtest.App, "--no-service", "--yes")); result.Code != 0 {
		t.Fatalf("setup: %+v", result)
	}
	setups, err := state.Dir(c.StateDir).Setups()
	pgtest.Must(t, err)
	return c, setups[0].Databases[0].MountPath
}

func tmpfsMiB(t *testing.T, path string) int64 {
	var stat syscall.Statfs_t
	pgtest.Must(t, syscall.Statfs(path, &stat))
	return int64(stat.Blocks) * stat.Bsize >> 20
}

// holdMiB makes a session hold about that much more, if there is room.
func holdMiB(session *pgtest.Session, mib int) error {
	return session.Try(fmt.Sprintf(`CREATE TEMP TABLE IF NOT EXISTS hoard (filler text);
		INSERT INTO hoard /* marker_of_a_statement */ SELECT repeat('x', 1950) FROM generate_series(1, %d)`, 512*mib))
}

func TestWatchNamesTheHolderNearTheCeilingAndRecordsIt(t *testing.T) {
	t.Parallel()
	c, path := watchedCluster(t)
	watch := startDaemon(t, c.Pgtempest("watch", "--grow-to", "32 MiB", "--listen", "0", "--refresh", "250ms"))
	watch.logs("Protecting the RAM disk of erp .*: it may grow from 16 MiB to 32 MiB")
	app := c.App()
	pgtest.Must(t, holdMiB(app, 12))
	watch.logs("Grew the RAM disk of erp from 16 MiB to 32 MiB")
	watch.serves(`^pgtempest_ram_disk_growths_total\{.*\} 1$`)
	app.Exec("BEGIN") // before PostgreSQL 16, files are matched to their session for certain only during a transaction
	// Watch is stopped meanwhile, or it would cancel this as a runaway.
	watch.suspend()
	pgtest.Must(t, holdMiB(app, 15))
	pgtest.Must(t, watch.cmd.Process.Signal(syscall.SIGCONT))
	page := watch.serves(`^pgtempest_finding\{id="ram-disk-filling",severity="critical"\} 1$`)
	watch.logs("cannot grow: it is at its ceiling")
	if doctor := pgtest.Finish(t, c.Pgtempest("doctor", "--json")); !strings.Contains(doctor.Stdout, "ceiling of 32 MiB") {
		t.Errorf("doctor does not know of the protection: %+v", doctor)
	}

	var recorded history.Sample
	pgtest.Until(t, "history names the holder", func() bool {
		recording, err := latestRecording(c.StateDir)
		if err != nil {
			return false
		}
		_, last := recording.Span()
		recorded, _ = recording.At(last)
		return slices.ContainsFunc(recorded.Findings, func(f diagnose.Finding) bool {
			namesHolder := strings.Contains(f.Summary, fmt.Sprint("pid ", app.PID))
			return f.Severity == diagnose.Critical && namesHolder && strings.Contains(f.Evidence[0], "ceiling of 32 MiB")
		})
	})
	pgtest.Must(t, watch.end(syscall.SIGTERM))
	holder := recorded.Snapshot.Sessions.Value[0]
	if holder.PID != app.PID || holder.Kind == "" {
		t.Errorf("the first session is %+v", holder)
	}
	events, err := state.Dir(c.StateDir).Tail(9)
	pgtest.Must(t, err)
	grew := func(e state.Event) bool {
		return e.Command == "watch" && e.Step == "grow" && e.Outcome == state.Done && e.DataDir == c.DataDir()
	}
	if !slices.ContainsFunc(events, grew) {
		t.Errorf("the journal ends with %+v", events)
	}
	all := fmt.Sprint(recorded, events) + page + watch.log()
	if strings.Contains(all, "marker_of") || strings.Contains(page+watch.log(), "hoard") {
		t.Errorf("more than a statement's shape is in history, or a statement got out:\n%s", all)
	}

	// The disk keeps its grown size after watch ends, until setup takes it back.
	grown := tmpfsMiB(t, path)
	app.Exec("COMMIT", "DROP TABLE hoard")
	result := pgtest.Finish(t, c.Pgtempest("setup", "--yes"))
	if result.Code != 0 || grown != 32 || tmpfsMiB(t, path) != 16 {
		t.Errorf("from %d MiB to %d MiB after setup: %+v", grown, tmpfsMiB(t, path), result)
	}
}

func TestWatchProtectsWithNoServerAndReconnects(t *testing.T) {
	t.Parallel()
	c, path := watchedCluster(t)
	c.Stop(sandbox.Fast)
	watch := startDaemon(t, c.Pgtempest("watch", "--grow-to", "64M", "--follow-server=false", "--listen", "0", "--refresh", "250ms"))
	watch.logs("Waiting for the server: no PostgreSQL server at")
	pgtest.Must(t, os.WriteFile(path+"/t9_1", make([]byte, 12<<20), 0o600))
	pgtest.Until(t, "it has grown", func() bool { return tmpfsMiB(t, path) >= 32 })
	if page := watch.serves(`^pgtempest_up 0$`); strings.Contains(page, "pgtempest_temp_table") {
		t.Errorf("what is unknown is shown:\n%s", page)
	}
	for range 2 {
		c.Up()
		watch.serves(`^pgtempest_up 1$`)
		c.Stop(sandbox.Fast)
		watch.serves(`^pgtempest_up 0$`)
	}
	watch.logs("(?s)Watching erp@.*No contact with the server.*Watching erp@")
}

func TestAKilledWatchLeavesWhatTheNextStartOrSetupRepairs(t *testing.T) {
	t.Parallel()
	c, path := watchedCluster(t)
	for _, mib := range []int{12, 30} {
		// The file comes first. A watch that saw it rise would grow the disk by its rate, perhaps so far that the next has no need to.
		pgtest.Must(t, os.WriteFile(path+"/t9_1", make([]byte, mib<<20), 0o600))
		watch := startDaemon(t, c.Pgtempest("watch", "--grow-to", "128M"))
		pgtest.Until(t, "it has grown", func() bool { return tmpfsMiB(t, path) > 2*int64(mib) })
		_ = watch.end(syscall.SIGKILL) // at once, so perhaps before it has journaled
	}
	pgtest.Must(t, os.Remove(path+"/t9_1"))
	result := pgtest.Finish(t, c.Pgtempest("setup", "--yes"))
	if result.Code != 0 || tmpfsMiB(t, path) != 16 {
		t.Errorf("it is %d MiB after %+v", tmpfsMiB(t, path), result)
	}
}

func TestUndoSucceedsBeneathWatch(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	watch := startDaemon(t, c.Pgtempest("watch", "--grow-to", "64M"))
	watch.logs("Protecting")
	watch.logs("Watching")
	if result := pgtest.Finish(t, c.Pgtempest("undo", "--yes")); result.Code != 0 {
		t.Errorf("undo: %+v", result)
	}
	watch.logs("No RAM disk is set up")
}

func TestAReadOnlyWatchOnlyRecords(t *testing.T) {
	t.Parallel()
	c, path := watchedCluster(t)
	watch := startDaemon(t, c.Pgtempest("watch", "--read-only", "--refresh", "250ms"))
	watch.logs("protects no RAM disk, because of --read-only")
	pgtest.Must(t, holdMiB(c.App(), 14))
	watch.logs("Finding ram-disk-filling")
	if size := tmpfsMiB(t, path); size != 16 {
		t.Errorf("it grew to %d MiB", size)
	}
	tcp, _ := os.ReadFile("/proc/net/tcp")
	tcp6, _ := os.ReadFile("/proc/net/tcp6")
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", watch.cmd.Process.Pid))
	sockets := 0
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		if inode, ok := strings.CutPrefix(target, "socket:["); ok {
			sockets++
			if strings.Contains(string(tcp)+string(tcp6), " "+strings.TrimSuffix(inode, "]")+" 1 ") {
				t.Errorf("%s is a TCP socket", target)
			}
		}
	}
	if sockets == 0 {
		t.Error("not even its connections to the server were seen")
	}
	c.Stop(sandbox.Fast)
	watch.logs("No contact with the server")
	if tmpfsMiB(t, path) != 16 || strings.Contains(watch.log(), "Following") {
		t.Error("the RAM disk was unmounted")
	}
}

func TestWatchRefusesBadFlags(t *testing.T) {
	t.Parallel()
	c := pgtest.Empty(t, pgtest.BinDir(t))
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	defer taken.Close()
	for _, bad := range []struct {
		flags string
		code  int
		says  string
	}{
		{"--grow-to 8", exitUsage, "write 8M or 8G"},
		{"--grow-to 8k", exitUsage, "too small"},
		{"--grow-to 1G --read-only", exitRefused, "--read-only forbids --grow-to"},
		{"--enable --read-only", exitRefused, "--read-only forbids watch --enable"},
		{"--listen localhost", exitUsage, "like 127.0.0.1:9792"},
		{"--read-only --listen " + taken.Addr().String(), exitFailed, "address already in use"},
		{"--keep 7", exitUsage, "12h or 7d"},
		{"--keep 0d", exitUsage, "too short"},
		{"--yes", exitUsage, "goes with --enable"},
		{"--enable --disable", exitUsage, "takes no --enable"},
		{"--data-dir=", exitUsage, "it is empty"},
		{"-p many", exitUsage, "port"},
	} {
		result := pgtest.Finish(t, c.Pgtempest(strings.Fields("watch "+bad.flags)...))
		if result.Code != bad.code || !strings.Contains(result.Stderr, bad.says) {
			t.Errorf("%s: %+v", bad.flags, result)
		}
	}

	// A port that is taken must not cost the protection.
	watch := startDaemon(t, c.Pgtempest("watch", "--listen", taken.Addr().String()))
	watch.logs("No metrics for now")
	taken.Close()
	watch.serves(`^pgtempest_up 0$`)
}
