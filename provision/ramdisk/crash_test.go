package ramdisk_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

const victimVariable = "PGTEMPEST_TEST_VICTIM"

// An order tells a child process what to apply, and after which step to kill itself.
type order struct {
	Target     provision.Target
	ConnString string // of the target, whose Server does not survive JSON
	Undo       bool
	Spec       ramdisk.Spec
	// After is an index into the steps, -1 for just before the first, or past the last to survive.
	After int
}

func victim(encoded string) int {
	var o order
	err := json.Unmarshal([]byte(encoded), &o)
	if err == nil {
		o.Target.Server, err = connect.Parse(o.ConnString)
	}
	var plan *provision.Plan
	switch {
	case err != nil:
	case o.Undo:
		plan, err = ramdisk.PlanUndo(context.Background(), o.Target)
	default:
		plan, err = ramdisk.PlanSetup(context.Background(), o.Target, o.Spec)
	}
	if err == nil {
		err = plan.Apply(context.Background(), func(p provision.Progress) {
			if o.After < 0 || p.Step == o.After && p.State == provision.Done {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
		})
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

// child prepares this test binary to carry out an order, inside a wrapper if one is given.
func child(t testing.TB, o order, wrapper ...string) *exec.Cmd {
	o.ConnString = o.Target.Server.ConnString()
	encoded, err := json.Marshal(o)
	pgtest.Must(t, err)
	self, err := os.Executable()
	pgtest.Must(t, err)
	wrapper = append(wrapper, self)
	cmd := exec.Command(wrapper[0], wrapper[1:]...)
	cmd.Env = append(os.Environ(), victimVariable+"="+string(encoded), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func (r *rig) killAfter(step int, undo bool) {
	r.t.Helper()
	r.standInForService()
	cmd := child(r.t, order{Target: r.target, Undo: undo, After: step})
	output, _ := cmd.CombinedOutput()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGKILL {
		r.t.Fatalf("the run was not killed after step %d: %s", step, output)
	}
	setups, err := state.Dir(r.StateDir).Setups()
	if err != nil || len(setups) != 1 || setups[0].Unfinished == nil {
		r.t.Fatalf("the interruption is not on record: %v, %v", setups, err)
	}
}

func TestFullDiskStopsBeforeAnUnjournaledStep(t *testing.T) {
	r := start(t)
	small := pgtest.Folder(t).Path + "/small"
	pgtest.Must(t, os.Mkdir(small, 0o755))
	pgtest.Must(t, unix.Mount("tmpfs", small, "tmpfs", 0, "size=256k,mode=755"))
	r.target.StateDir, r.StateDir = small, small
	ballast := filepath.Join(small, "ballast")
	fillBefore := func(plan *provision.Plan, id string) {
		err := plan.Apply(t.Context(), func(p provision.Progress) {
			if p.State == provision.Done && plan.Steps[p.Step+1].ID == id {
				if err := os.WriteFile(ballast, make([]byte, mib), 0o600); !errors.Is(err, unix.ENOSPC) {
					t.Fatalf("the disk did not fill: %v", err)
				}
			}
		})
		wantFailure(t, err, "not begun", "no space left")
		pgtest.Must(t, os.Remove(ballast))
	}

	fillBefore(r.plan(ramdisk.Spec{}), "mount")
	if len(r.mounts()) > 0 {
		t.Fatal("the step ran although it could not be journaled")
	}
	r.setup(ramdisk.Spec{})
	r.wantSetUp()
	fillBefore(r.planUndo(), "fstab")
	r.undo()
	r.wantPristine()
}

func TestJournalIsWrittenBeforeEachStep(t *testing.T) {
	r := start(t)
	plan := r.plan(ramdisk.Spec{})
	pgtest.Must(t, plan.Apply(t.Context(), func(p provision.Progress) {
		want, ok := map[provision.StepState]state.Outcome{provision.Started: state.Begun, provision.Done: state.Done}[p.State]
		last, err := state.Dir(r.StateDir).Tail(1)
		pgtest.Must(t, err)
		step := plan.Steps[p.Step]
		if ok && (last[0].Step != step.ID || last[0].Outcome != want) {
			t.Errorf("at %s of %s the journal ends with %+v", want, step.ID, last[0])
		}
	}))
}

func TestTwoRunsExcludeEachOther(t *testing.T) {
	r := start(t)
	elsewhere := *r
	elsewhere.target.StateDir += "2"
	neighbour := rigOn(t, pgtest.Start(t))
	neighbour.target.StateDir = r.StateDir
	first, rivals := r.plan(ramdisk.Spec{}),
		[]*provision.Plan{r.plan(ramdisk.Spec{}), elsewhere.plan(ramdisk.Spec{}), neighbour.plan(ramdisk.Spec{})}
	pgtest.Must(t, first.Apply(t.Context(), func(p provision.Progress) {
		if p.Step == 0 && p.State == provision.Started {
			for _, rival := range rivals {
				wantRefusal(t, rival.Apply(t.Context(), nil), "another pgtempest")
			}
		}
	}))
	wantRefusal(t, rivals[0].Apply(t.Context(), nil), "has changed since")
	r.wantSetUp()
}

func TestPlanIsNotAppliedOnceItsFactsChange(t *testing.T) {
	r := start(t)
	for _, change := range []func(){
		func() { r.writeFstab(strings.Replace(pgtest.Fstab, "static", "STATIC", 1)) },
		func() { r.Configure("work_mem = '77MB'") },
		func() { r.sql("ALTER ROLE erp_app SET temp_tablespaces = ''") },
		func() { r.sql("select pg_create_physical_replication_slot('late')") },
	} {
		plan := r.plan(ramdisk.Spec{})
		change()
		wantRefusal(t, plan.Apply(t.Context(), nil))
	}
	r.writeFstab(pgtest.Fstab)
	r.wantPristine()
}

func TestFstabEditInMidPlanIsKept(t *testing.T) {
	r := start(t)
	const theirs = pgtest.Fstab + "/dev/sdb1 /srv xfs defaults 0 2\n"
	plan := r.plan(ramdisk.Spec{})
	wantFailure(t, plan.Apply(t.Context(), func(p provision.Progress) {
		if p.State == provision.Started && plan.Steps[p.Step].ID == "fstab" {
			r.writeFstab(theirs)
		}
	}), "edited it meanwhile")
	r.setup(ramdisk.Spec{})
	r.undo()
	if got := r.fstab(); got != theirs {
		t.Errorf("fstab is now:\n%s", got)
	}
}

// Recovery that replays CREATE TABLESPACE stops if the location is lost.
func TestCrashSoonAfterSetupNeedsNoLocation(t *testing.T) {
	for name, prepare := range map[string]func(*rig){
		"in one run": func(*rig) {},
		"killed before the checkpoint": func(r *rig) {
			ctx, stop := context.WithCancel(r.t.Context())
			defer stop()
			plan := r.plan(ramdisk.Spec{})
			wantFailure(r.t, plan.Apply(ctx, func(p provision.Progress) {
				if step := plan.Steps[p.Step]; step.ID == "tablespace" {
					r.sql(step.Commands[0])
					stop()
				}
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			prepare(r)
			r.setup(ramdisk.Spec{})
			r.Stop(sandbox.Immediate)
			pgtest.Must(t, errors.Join(unix.Unmount(r.mount().Mountpoint, 0), os.RemoveAll(r.location())))
			r.Up()
			r.setup(ramdisk.Spec{})
			r.wantSetUp()
		})
	}
}
