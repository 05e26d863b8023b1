package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

const nobody = 65534

// startDemo runs the demo and finds its server. With ordinary set, a test that is root runs it as nobody.
func startDemo(t *testing.T, ordinary bool, wrapper ...string) (*pgtest.Terminal, postmaster.Process) {
	t.Helper()
	argv := slices.Concat(wrapper, []string{pgtest.Program(t), "demo"})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), sandbox.BinDirVariable + "=" + pgtest.BinDir(t)}
	if ordinary && os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	term := pgtest.NewTerminal(t, cmd, 120, 40)
	term.Await("Catalog of erp", "pg_class", "SELECT count")
	for _, server := range postmaster.All() {
		for pid := server.PID; pid > 1; pid = parentOf(pid) {
			if pid == cmd.Process.Pid {
				return term, server
			}
		}
	}
	t.Fatal("the demo has no server")
	return nil, postmaster.Process{}
}

var parentPattern = regexp.MustCompile(`PPid:\s*(\d+)`)

func parentOf(pid int) (parent int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if match := parentPattern.FindSubmatch(status); match != nil {
		_, _ = fmt.Sscan(string(match[1]), &parent)
	}
	return parent
}

func folderOf(server postmaster.Process) string { return filepath.Dir(filepath.Dir(server.DataDir)) }

func gone(path string) func() bool {
	return func() bool {
		_, err := os.Stat(path)
		return os.IsNotExist(err)
	}
}

func TestTheDemoMountsARAMDiskAsRootOrNot(t *testing.T) {
	for _, ordinary := range []bool{false, true} {
		term, server := startDemo(t, ordinary)
		throughWizard(term)
		term.Await("Done: a temp table of erp_app")
		mounts, err := server.Mounts()
		pgtest.Must(t, err)
		if last := mounts[len(mounts)-1]; last.FSType != "tmpfs" || !strings.HasPrefix(last.Mountpoint, folderOf(server)) {
			t.Errorf("the server's last mount is %+v", last)
		}
		if len(ramDisksIn(t, folderOf(server))) > 0 {
			t.Error("the mount shows outside the demo")
		}
		pgtest.Until(t, "the demo's own watch protects the RAM disk", func() bool {
			locks, _ := filepath.Glob(folderOf(server) + "/state/protection-[0-9a-f]*") // the pattern is well formed
			return len(locks) > 0
		})
		term.Press("q")
		if code := term.Wait(); code != 0 || server.Running() || !gone(folderOf(server))() || !term.Restored() {
			t.Errorf("exit %d, and something stays:\n%s", code, term.Screen())
		}
	}
}

func TestAKilledDemoLeavesNothing(t *testing.T) {
	for name, victims := range map[string]func(outer, inner int) []int{
		"outer": func(outer, _ int) []int { return []int{outer} },
		"inner": func(_, inner int) []int { return []int{inner} },
		"both":  func(outer, _ int) []int { return []int{-outer} },
	} {
		term, server := startDemo(t, false)
		for _, pid := range victims(term.Cmd.Process.Pid, parentOf(server.PID)) {
			pgtest.Must(t, syscall.Kill(pid, syscall.SIGKILL))
		}
		term.Wait()
		pgtest.Until(t, "the server ends with "+name, func() bool { return !server.Running() })
		pgtest.Until(t, "the next start removes the files", func() bool {
			sandbox.Sweep(sandbox.DefaultParent)
			return gone(folderOf(server))()
		})
		if name == "inner" && !term.Restored() {
			t.Error("the terminal is left raw")
		}
	}
}

func TestWithoutNamespacesTheDemoStillWatches(t *testing.T) {
	// It runs in a user namespace that cannot create others, which is like a kernel that forbids them.
	term, _ := startDemo(t, true, "/usr/bin/unshare", "--user", "--map-current-user", "--keep-caps", "/bin/sh", "-c",
		`echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --ambient-caps=-all --inh-caps=-all "$@"`, "sh")
	term.Await("can watch but not mount", "private mount namespace")
	term.Press("q")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit %d", code)
	}
}
