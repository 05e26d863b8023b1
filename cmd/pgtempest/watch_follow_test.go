package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func (h *ramHost) follow() *daemon {
	watch := startDaemon(h.t, h.Pgtempest("watch"))
	watch.logs("Following the server")
	return watch
}

func (h *ramHost) awaitLayers(n int) {
	h.t.Helper()
	pgtest.Until(h.t, fmt.Sprint("there are ", n, " mounts"), func() bool { return h.layers() == n })
}

// stays checks that the mounts are the same after the follower has looked again, which a new record makes it do.
func (h *ramHost) stays(watch *daemon, layers int) {
	h.t.Helper()
	dir := state.Dir(h.StateDir)
	for range 2 { // the second pass begins after the first has ended
		other := state.Setup{Location: h.t.TempDir(), DataDir: h.t.TempDir() + "/data", Port: 1}
		pgtest.Must(h.t, dir.Save(other))
		watch.logs("Not following the server in " + other.DataDir)
		pgtest.Must(h.t, dir.Forget(other))
	}
	h.wantLayers(layers)
}

func TestFollowerKeepsTheRAMDiskOnlyWhileTheServerRuns(t *testing.T) {
	h := newRAMHost(t)
	h.want("watch --follow-server --read-only", exitRefused, "--read-only forbids --follow-server")
	h.Stop(sandbox.Fast)
	watch := h.follow()
	h.awaitLayers(0) // as after a boot
	pgtest.Until(t, "others see that it is followed", func() bool { return protection.Protected(state.Dir(h.StateDir), h.DataDir()) })
	if protection.Protected(state.Dir(h.StateDir), h.Home) {
		t.Error("another server counts as followed")
	}
	pgtest.Must(t, os.RemoveAll(h.location))
	h.stays(watch, 0)
	if _, err := os.Stat(h.location); err == nil {
		t.Error("the location was made again while the server was down")
	}
	h.Up()
	h.awaitLayers(1)
	h.wantTempTablesInRAM()

	// After a backend's crash, the postmaster goes on.
	pgtest.Must(t, syscall.Kill(int(h.App().PID), syscall.SIGKILL))
	pgtest.Until(t, "the server has recovered", func() bool {
		_, since, _ := strings.Cut(h.Log(), "reinitializing")
		return strings.Contains(since, "ready to accept connections")
	})
	h.stays(watch, 1)

	// A backend outlives its killed postmaster for as long as it is stopped.
	app := h.App()
	pgtest.Must(t, holdMiB(app, 2))
	pgtest.Must(t, syscall.Kill(int(app.PID), syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(int(app.PID), syscall.SIGCONT) }()
	h.Stop(syscall.SIGKILL)
	h.stays(watch, 1)
	h.want("unmount --yes", exitRefused, "still running")
	pgtest.Must(t, syscall.Kill(int(app.PID), syscall.SIGCONT))
	h.awaitLayers(0)

	// It says when it is too late, and mounts once the tables are gone.
	watch.suspend()
	h.Up()
	app = h.App()
	pgtest.Must(t, holdMiB(app, 2))
	pgtest.Must(t, watch.cmd.Process.Signal(syscall.SIGCONT))
	watch.logs("Too late to mount")
	h.wantLayers(0)
	app.Close()
	h.awaitLayers(1)
	watch.logs("(?s)Too late.*is up: mounted")
	pgtest.Eventually(t, func() error { // the journal is written apart from the log
		events, err := state.Dir(h.StateDir).Tail(100)
		var journal []string
		for _, event := range events {
			if event.Command == "watch" && strings.HasSuffix(event.Step, "mount") {
				journal = append(journal, fmt.Sprint(event.Step, " ", event.Outcome))
			}
		}
		if got := strings.Join(journal, ", "); err == nil && got != "unmount done, mount done, unmount done, mount failed, mount done" {
			return fmt.Errorf("the journal has %s", got)
		}
		return err
	})

	// Patroni may try to empty the location before the unmount, and the data directory after it.
	h.Stop(sandbox.Fast)
	h.awaitLayers(0)
	pgtest.Must(t, os.RemoveAll(h.DataDir()))
	h.wantEmptyLocation()
}

func TestFollowerKeepsOutOfTheWayOfSetupAndUndo(t *testing.T) {
	h := newRAMHost(t)
	everyServer := h.Pgtempest("watch")
	everyServer.Env = []string{"PGUSER=" + pgtest.Superuser}
	watch, second := h.follow(), startDaemon(t, everyServer)
	second.logs("Following the server")
	dir := state.Dir(h.StateDir)
	release, err := dir.Lock()
	pgtest.Must(t, err)
	pgtest.Eventually(t, func() error { return syscall.Unmount(h.path, 0) })
	h.Run("/bin/touch", "-d", "1 hour ago", h.path)
	h.stays(watch, 0)

	// A run that was interrupted does not end the protection.
	setups, err := dir.Setups()
	pgtest.Must(t, err)
	setups[0].Unfinished = &state.Run{Command: "setup", Step: "prove"}
	pgtest.Must(t, dir.Save(setups[0]))
	release()
	h.awaitLayers(1)
	h.Stop(sandbox.Fast)
	h.awaitLayers(0)
	h.Up()
	h.awaitLayers(1)
	h.stays(watch, 1)
	pgtest.Must(t, second.end(syscall.SIGTERM))

	h.want("undo --yes", 0, "Done")
	h.stays(watch, 0)
	h.want("setup --yes --size 16M --role "+pgtest.App, 0, "Done")
	h.wantTempTablesInRAM()

	// Without a line in fstab, it gives back what it took, and no more.
	pgtest.Must(t, os.WriteFile(h.Fstab, []byte(pgtest.Fstab), 0o644))
	h.Stop(sandbox.Fast)
	h.awaitLayers(0)
	h.Up()
	h.awaitLayers(1)
	h.stays(watch, 1)
	pgtest.Eventually(t, func() error { return syscall.Unmount(h.path, 0) })
	h.Run("/bin/touch", "-d", "1 hour ago", h.path)
	h.stays(watch, 0)
}

func TestFollowerWaitsForAProcessToLeaveTheRAMDisk(t *testing.T) {
	h := newRAMHost(t)
	watch := h.follow()
	inside, err := os.Open(h.path)
	pgtest.Must(t, err)
	h.Stop(sandbox.Fast)
	watch.logs("stays mounted.*a process has a file open")
	inside.Close()
	watch.logs("is down: unmounted")
	h.wantLayers(0)
}
