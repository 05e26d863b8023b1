package main

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func awaitProtected(t *testing.T, c *pgtest.Cluster, want bool) {
	t.Helper()
	pgtest.Until(t, fmt.Sprint("protection is ", want), func() bool {
		growing, _ := protection.List(state.Dir(c.StateDir))
		return protection.Protected(state.Dir(c.StateDir), c.DataDir()) == want && (len(growing) > 0) == want
	})
}

func TestASuspendedWatchDoesNotCountAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	c, path := watchedCluster(t)
	start := func() *daemon { return startDaemon(t, c.Pgtempest("watch", "--grow-to", "64M", "--listen", "0")) }
	first := start()
	first.serves(`^pgtempest_history_recording 1$`)
	awaitProtected(t, c, true)
	second := start()
	second.serves(`(?s)^pgtempest_up 1$.*^pgtempest_history_recording 0$`)

	pgtest.Must(t, first.cmd.Process.Signal(syscall.SIGSTOP))
	second.serves(`^pgtempest_history_recording 1$`)
	pgtest.Must(t, holdMiB(c.App(), 12))
	pgtest.Until(t, "the second has grown the disk", func() bool { return tmpfsMiB(t, path) > 16 })
	pgtest.Must(t, first.cmd.Process.Signal(syscall.SIGCONT))
	first.serves(`^pgtempest_history_recording 0$`)

	pgtest.Must(t, first.end(syscall.SIGTERM))
	pgtest.Must(t, second.cmd.Process.Signal(syscall.SIGSTOP))
	awaitProtected(t, c, false)
}

func TestALogThatNobodyReadsStopsNothing(t *testing.T) {
	h := newRAMHost(t)
	unread, log, err := os.Pipe()
	pgtest.Must(t, err)
	defer unread.Close()
	defer log.Close()
	const pipeSize = 64 << 10
	_, err = log.Write(make([]byte, pipeSize))
	pgtest.Must(t, err)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	free.Close()

	cmd := h.Pgtempest("watch", "--listen", free.Addr().String())
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ended, err := sandbox.Start(cmd)
	pgtest.Must(t, err)
	defer func() { _ = cmd.Process.Kill() }()
	serves := func(line string) {
		t.Helper()
		pgtest.Until(t, "it serves "+line, func() bool {
			page, _ := httpGet("http://" + free.Addr().String() + "/metrics")
			return strings.Contains(page, line)
		})
	}
	serves("pgtempest_history_recording 1")
	h.Stop(sandbox.Fast)
	h.awaitLayers(0)
	serves("pgtempest_up 0")
	pgtest.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	pgtest.Until(t, "it has ended", func() bool { return len(ended) > 0 })
	pgtest.Must(t, <-ended)
}

func TestAWatchWithoutRootRecordsAndSaysThatItDoesNotProtect(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c, _ := watchedCluster(t)
	cmd := c.Pgtempest("watch", "--listen", "0")
	cmd.Args = append(cmd.Args, "--state-dir", c.Home+"/state")
	account := &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.GID)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: account, Pdeathsig: syscall.SIGKILL}
	watch := startDaemon(t, cmd)
	watch.logs("protects no RAM disk, because that needs root")
	watch.serves(`^pgtempest_history_recording 1$`)
}

func TestWatchWaitsForTheServerThatHasTheRAMDisk(t *testing.T) {
	h := newRAMHost(t)
	other := pgtest.Start(t)
	h.Stop(sandbox.Fast)
	unnamed := h.Pgtempest("watch")
	unnamed.Env = []string{"PGUSER=" + pgtest.Superuser}
	byDataDir := h.Pgtempest("watch", "--data-dir", h.DataDir(), "-h", other.Home)
	ofOther := startDaemon(t, h.Pgtempest("watch", "-h", other.Home, "-p", fmt.Sprint(other.Port)))
	ofOther.logs("Not following the server in " + h.DataDir())
	ofOther.logs("Watching")
	h.wantLayers(1)

	watches := []*daemon{startDaemon(t, unnamed), startDaemon(t, byDataDir)}
	allLog := func(pattern string) {
		t.Helper()
		for _, watch := range watches {
			watch.logs(pattern)
		}
	}
	allLog("Waiting for the server: none runs in " + h.DataDir())
	h.Up()
	allLog("Watching")
	h.Stop(sandbox.Fast)
	h.Port++
	h.Up()
	allLog(fmt.Sprint("Watching .*:", h.Port))
	h.awaitLayers(1)
}

// crashedOnSmallerDisk has WAL that needs more room than its RAM disk has. The disk is gone, as after a reboot.
func crashedOnSmallerDisk(t *testing.T) *ramHost {
	h := newRAMHost(t)
	h.want("setup --yes --no-guard --size 64M", 0, "Done")
	admin := h.Admin()
	admin.Exec("CHECKPOINT", "CREATE TABLE stray TABLESPACE temp_ram AS SELECT repeat('x', 1950) FROM generate_series(1, 512 * 40)",
		"DROP TABLE stray")
	admin.Close()
	h.want("setup --yes --size 16M", 0, "Done")
	h.Stop(syscall.SIGQUIT)
	if h.Start(t.Context()) == nil || !strings.Contains(h.Log(), "No space left") {
		t.Fatal("recovery needs no room even without watch")
	}
	pgtest.Must(t, syscall.Unmount(h.path, 0))
	return h
}

func TestCrashRecoveryFindsRoomOnARAMDiskThatIsSmallerThanBefore(t *testing.T) {
	h := crashedOnSmallerDisk(t)
	watch := h.follow()
	// The server asks the archive before it replays, and the archive waits until watch has had its turn.
	gate := h.Home + "/gate"
	pgtest.Must(t, os.WriteFile(h.DataDir()+"/recovery.signal", nil, 0o644))
	started := make(chan error, 1)
	go func() {
		started <- h.Start(t.Context(), "hot_standby=off", "restore_command=until test -e "+gate+"; do sleep 0.05; done; exit 1")
	}()
	watch.logs("begins with recovery")
	pgtest.Must(t, os.WriteFile(gate, nil, 0o644))
	pgtest.Must(t, <-started)
	watch.logs("has recovered: .* now holds up to")
	h.wantLayers(1)
}

func TestARecoveryThatIsQuickerThanWatchGetsItsRAMDiskAfterwards(t *testing.T) {
	h := crashedOnSmallerDisk(t)
	watch := h.follow()
	watch.suspend()
	h.Up()
	pgtest.Must(t, watch.cmd.Process.Signal(syscall.SIGCONT))
	h.awaitLayers(1)
	h.wantTempTablesInRAM()
}
