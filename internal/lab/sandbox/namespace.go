// Package sandbox runs throwaway PostgreSQL clusters in a private mount
// namespace, and leaves no server, mount or file behind however it ends.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "PGTEMPEST_ISOLATED"

// Isolated reports whether this process was started by [Isolate], or by one that was.
func Isolated() bool { return os.Getenv(isolatedVariable) != "" }

// Isolate makes cmd start in a mount namespace of its own, in which it may
// mount, and end when this process does. Start it with [Start].
func Isolate(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Environ(), isolatedVariable+"=1")
	// Go makes every mount private after this unshare, so none leaks out.
	attr := &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		// PostgreSQL refuses a mapped root, so keep the same uid, with the capability to mount.
		attr.Cloneflags = syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	cmd.SysProcAttr = attr
}

// Start starts cmd and returns a channel that gives the result of its Wait.
// The kernel sends Pdeathsig when the starting thread ends, not the process,
// so a thread is set aside for as long as cmd runs.
func Start(cmd *exec.Cmd) (<-chan error, error) {
	started, ended := make(chan error), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			ended <- cmd.Wait()
			close(ended)
		}
	}()
	return ended, <-started
}

// Rerun runs this program again, isolated, with the same arguments, and returns
// its exit code. An error means that the kernel forbids the namespace.
func Rerun() (exitCode int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	Isolate(cmd)

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	ended, err := Start(cmd)
	if err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno
		}
		return 0, fmt.Errorf("the kernel does not give this account a private mount namespace (%w)", err)
	}
	for {
		select {
		case received := <-signals:
			_ = cmd.Process.Signal(received) // it may just have ended
		case <-ended:
			if code := cmd.ProcessState.ExitCode(); code >= 0 {
				return code, nil
			}
			return 1, nil // killed
		}
	}
}

// HideSystemd keeps a setup in an isolated process from installing its service on the machine.
func HideSystemd() error {
	if !Isolated() || !exists("/run/systemd/system") {
		return nil
	}
	if err := unix.Mount("tmpfs", "/run/systemd", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("hide systemd from the throwaway cluster: %w", err)
	}
	return nil
}
