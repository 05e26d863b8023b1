package cpuprofile_test

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

func TestAnIdleServerBesideABusyOneIsNotJudged(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	idle, busy := pgtest.Start(t), pgtest.Start(t)
	load(t, busy, storm.Client{Habit: catalogWork, Lifetime: 50 * time.Millisecond})
	p, err := cpuprofile.Take(t.Context(), pgtest.Parse(t, idle.AdminString()), time.Second)
	pgtest.Must(t, err)
	if !strings.Contains(p.WhyUnknown, "too little to judge") || p.Samples > 20 || p.UserCores+p.KernelCores > 0.1 {
		t.Errorf("%+v", p)
	}
}

// Each of these backends has ended before its samples are read.
func TestBackendsThatComeAndGoAreCounted(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	load(t, c, storm.Client{Habit: habit("SELECT 1"), Lifetime: time.Millisecond})
	p := take(t, c)
	if share := shareOf(p.Statements, "connect") + shareOf(p.Statements, "disconnect"); share < 0.3 {
		t.Errorf("connections have only %.2f", share)
	}
	if p.UserCores == 0 || p.KernelCores == 0 {
		t.Errorf("/proc gave %v user and %v kernel cores", p.UserCores, p.KernelCores)
	}
}

// The server runs a copy of the program that only it sees. That is then hidden by a pipe, which would block whoever opened it.
// PostgreSQL 18 of conda-forge has no frame pointers.
func TestAServerInItsOwnNamespacesIsProfiled(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	binDir := pgtest.BinDirOf(t, 18)
	c := pgtest.StartFresh(t, binDir)
	c.Stop(sandbox.Fast)
	private, pipe := c.Folder.Path+"/postgres", c.Folder.Path+"/pipe"
	pgtest.Must(t, exec.Command("cp", binDir+"/postgres", private).Run())
	pgtest.Must(t, syscall.Mkfifo(pipe, 0o666))
	c.Wrapper = []string{
		"/usr/bin/unshare", "--pid", "--mount", "--fork", "--kill-child",
		"sh", "-c", `mount -n --bind "$0" "$1" && shift && exec "$@"`, private, binDir + "/postgres",
		"setpriv", fmt.Sprint("--reuid=", c.UID), fmt.Sprint("--regid=", c.GID), "--clear-groups", "--pdeathsig=QUIT",
	}
	c.Up()
	t.Cleanup(func() { c.Stop(syscall.SIGKILL) }) // unshare passes no other signal on
	pgtest.Must(t, exec.Command("nsenter", "-m", "-t", fmt.Sprint(c.PID()), "mount", "-n", "--bind", pipe, binDir+"/postgres").Run())

	load(t, c, storm.Client{Habit: catalogWork})
	p := take(t, c)
	if p.Shares.Ranked()[0] != cpuprofile.Catalog || shareOf(p.Statements, "CREATE") < 0.1 {
		t.Error("the catalog's work does not show")
	}
}

func TestAStoppedServerIsAnError(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	pid := c.PID()
	c.Stop(sandbox.Fast)
	_, err := cpuprofile.Of(t.Context(), pid, time.Second)
	if err == nil || !strings.Contains(err.Error(), "stopped") {
		t.Errorf("got %v", err)
	}
}
