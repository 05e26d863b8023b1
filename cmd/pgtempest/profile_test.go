package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/output/profile"
)

func profileOf(t *testing.T, result pgtest.Result) (document profile.JSON) {
	t.Helper()
	if result.Code != 0 {
		t.Fatalf("%+v", result)
	}
	pgtest.Must(t, json.Unmarshal([]byte(result.Stdout), &document))
	return document
}

func beneath(cmd *exec.Cmd, wrapper ...string) *exec.Cmd {
	wrapped := exec.Command(wrapper[0], slices.Concat(wrapper[1:], cmd.Args)...)
	wrapped.Env = cmd.Env
	return wrapped
}

// forbidPerfEvents does what a container's seccomp filter does, to this goroutine's thread and the programs that it starts.
func forbidPerfEvents(t *testing.T) {
	runtime.LockOSThread() // and never unlocked, so that the thread ends with the test
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PERF_EVENT_OPEN, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER,
		uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Fatal(errno)
	}
}

func sampling(pid int) bool {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	return strings.Contains(string(maps), "[perf_event]")
}

func TestProfile(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	defer storm.Start(t.Context(), c.AppString(), storm.Client{Habit: storm.Pooled(3, 1000)}).Stop()
	short := func() *exec.Cmd { return c.Pgtempest("profile", "--for", "1", "--json", "--read-only") }

	t.Run("shares", func(t *testing.T) {
		var p profile.JSON
		for length := 1; p.Shares == nil && length <= 32; length *= 2 { // a busy machine gives the server less
			p = profileOf(t, pgtest.Finish(t, c.Pgtempest("profile", "--for", fmt.Sprint(length), "--json")))
		}
		sum := 0.0
		for _, share := range p.Shares {
			sum += share
		}
		if math.Abs(sum-1) > 1e-9 || p.Shares["catalog"] == 0 || p.Cures["catalog"] == "" || len(p.Functions) == 0 || p.Cores == 0 {
			t.Errorf("%+v", p)
		}
	})
	for why, cmd := range map[string]func(*testing.T) *exec.Cmd{
		"sudo": func(*testing.T) *exec.Cmd {
			cmd := short()
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.GID)}}
			return cmd
		},
		"seccomp": func(t *testing.T) *exec.Cmd {
			forbidPerfEvents(t)
			return short()
		},
	} {
		t.Run(why, func(t *testing.T) {
			if p := profileOf(t, pgtest.Finish(t, cmd(t))); p.Shares != nil || !strings.Contains(p.Unknown.Shares, why) || p.Cores == 0 {
				t.Errorf("%+v", p)
			}
		})
	}
	t.Run("from another host", func(t *testing.T) {
		result := pgtest.Finish(t, beneath(short(), "unshare", "--pid", "--fork", "--mount-proc"))
		if result.Code != exitFailed || !strings.Contains(result.Stdout, `"error"`) ||
			!strings.Contains(result.Stderr, "must run on the database host") {
			t.Errorf("%+v", result)
		}
	})
	t.Run("Ctrl-C", func(t *testing.T) {
		term := pgtest.NewTerminal(t, c.Pgtempest("profile", "--for", "5m"), 80, 100)
		pgtest.Until(t, "it samples", func() bool { return sampling(term.Cmd.Process.Pid) })
		term.Press("\x03")
		if term.Await("the server used"); term.Wait() != 0 {
			t.Error(term.Screen())
		}
	})
	t.Run("pane", func(t *testing.T) {
		term := pgtest.NewTerminal(t, c.Pgtempest("--read-only"), 80, 24)
		if term.Await("8 Profile", "pg_class"); sampling(term.Cmd.Process.Pid) {
			t.Error("it samples before it is asked")
		}
		term.Press("8")
		if term.Await("the server used"); sampling(term.Cmd.Process.Pid) {
			t.Error("it goes on sampling")
		}
	})
}

func TestProfileRefusesALengthOutOfRange(t *testing.T) {
	t.Parallel()
	c := pgtest.Empty(t, pgtest.BinDir(t))
	for _, length := range []string{"0", "-5", "500ms", "6m", "soon"} {
		if result := pgtest.Finish(t, c.Pgtempest("profile", "--for", length)); result.Code != exitUsage ||
			!strings.Contains(result.Stderr, "--for") {
			t.Errorf("--for %s: %+v", length, result)
		}
	}
}
