package ramdisk_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestMain(m *testing.M) {
	if order := os.Getenv(victimVariable); order != "" {
		os.Exit(victim(order))
	}
	os.Exit(pgtest.Main(m))
}

const mib = 1 << 20

// A rig is a cluster and the means to set it up and to look at it independently.
type rig struct {
	*pgtest.Cluster
	t      testing.TB
	target provision.Target
	// unprotected keeps the rig from standing in for the service.
	unprotected bool
}

func start(t *testing.T, configuration ...string) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, pgtest.Start(t, configuration...))
}

func rigOn(t testing.TB, c *pgtest.Cluster) *rig {
	target := provision.Target{Server: pgtest.Parse(t, c.AdminString()), Fstab: c.Fstab, StateDir: c.StateDir, Wait: pgtest.Patience}
	return &rig{Cluster: c, t: t, target: target}
}

// standInForService keeps setup from asking for a service, and from installing a real one.
func (r *rig) standInForService() {
	dir := state.Dir(r.StateDir)
	if r.unprotected {
		locks, _ := filepath.Glob(r.StateDir + "/protection-*")
		for _, lock := range locks {
			pgtest.Must(r.t, os.Remove(lock))
		}
		return
	}
	if protection.Protected(dir, r.DataDir()) {
		return
	}
	marker, err := protection.Mark(dir, r.DataDir())
	pgtest.Must(r.t, err)
	pgtest.Must(r.t, marker.Renew(time.Hour))
	r.t.Cleanup(marker.Close)
}

// impatient is the same rig, but gives up waiting at once.
func (r *rig) impatient() *rig {
	hasty := *r
	hasty.target.Wait = 300 * time.Millisecond
	return &hasty
}

func (r *rig) location() string { return r.Home + "/temp_ram_data" }

func (r *rig) plan(spec ramdisk.Spec) *provision.Plan {
	r.t.Helper()
	r.standInForService()
	plan, err := ramdisk.PlanSetup(r.t.Context(), r.target, spec)
	pgtest.Must(r.t, err)
	return plan
}

func (r *rig) planUndo() *provision.Plan {
	r.t.Helper()
	plan, err := ramdisk.PlanUndo(r.t.Context(), r.target)
	pgtest.Must(r.t, err)
	return plan
}

func (r *rig) apply(plan *provision.Plan) *provision.Plan {
	r.t.Helper()
	pgtest.Must(r.t, plan.Apply(r.t.Context(), nil))
	return plan
}

// setup also checks that a second run would change nothing.
func (r *rig) setup(spec ramdisk.Spec) *provision.Plan {
	r.t.Helper()
	plan := r.apply(r.plan(spec))
	wantSteps(r.t, r.plan(ramdisk.Spec{}), "")
	return plan
}

func (r *rig) undo() *provision.Plan {
	r.t.Helper()
	return r.apply(r.planUndo())
}

// whenWaiting applies a plan, and calls act the first time that a step of this kind waits.
func (r *rig) whenWaiting(plan *provision.Plan, id string, act func(detail string)) {
	r.t.Helper()
	acted := false
	pgtest.Must(r.t, plan.Apply(r.t.Context(), func(p provision.Progress) {
		if p.State == provision.Waiting && plan.Steps[p.Step].ID == id && !acted {
			acted = true
			act(p.Detail)
		}
	}))
	if !acted {
		r.t.Fatalf("no %s step waited", id)
	}
}

func (r *rig) sql(statements ...string) {
	r.t.Helper()
	admin := r.Admin()
	defer admin.Close()
	admin.Exec(statements...)
}

func ask[T any](r *rig, sql string) T {
	r.t.Helper()
	admin := r.Admin()
	defer admin.Close()
	return pgtest.Value[T](admin, sql)
}

func (r *rig) reload() {
	r.t.Helper()
	before := ask[time.Time](r, "select pg_conf_load_time()")
	r.sql("select pg_reload_conf()")
	pgtest.Until(r.t, "the server has reloaded", func() bool { return ask[time.Time](r, "select pg_conf_load_time()").After(before) })
}

// inRAM makes a temp table in the session, and asks the kernel where its file is.
func (r *rig) inRAM(session *pgtest.Session, table string) bool {
	r.t.Helper()
	session.Exec("CREATE TEMP TABLE " + table + " AS SELECT generate_series(1, 1000) AS id")
	file := pgtest.Value[string](session, "select pg_relation_filepath($1)", table)
	path := filepath.Join(r.DataDir(), file)
	if parts := strings.SplitN(file, "/", 3); parts[0] == "pg_tblspc" {
		path = filepath.Join(pgtest.Value[string](session, "select pg_tablespace_location($1::text::oid)", parts[1]), parts[2])
	}
	var fs unix.Statfs_t
	pgtest.Must(r.t, unix.Statfs(fmt.Sprintf("/proc/%d/root%s", r.PID(), path), &fs))
	return fs.Type == unix.TMPFS_MAGIC
}

func (r *rig) wantInRAM(database, role string, want bool) {
	r.t.Helper()
	session := r.Connect(database, role)
	defer session.Close()
	if got := r.inRAM(session, "witness"); got != want {
		r.t.Fatalf("a temp table of %s in %s is in RAM: %t, want %t", role, database, got, want)
	}
	session.Exec("DROP TABLE witness")
}

func (r *rig) mounts() []*mountinfo.Info {
	r.t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(r.Folder.Path))
	pgtest.Must(r.t, err)
	return slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return m.FSType != "tmpfs" })
}

func (r *rig) mount() *mountinfo.Info {
	r.t.Helper()
	mounts := r.mounts()
	if len(mounts) != 1 {
		r.t.Fatalf("there are %d mounts, want 1", len(mounts))
	}
	return mounts[0]
}

func (r *rig) fstab() string {
	r.t.Helper()
	content, err := os.ReadFile(r.Fstab)
	pgtest.Must(r.t, err)
	return string(content)
}

func (r *rig) writeFstab(content string) {
	r.t.Helper()
	pgtest.Must(r.t, os.WriteFile(r.Fstab, []byte(content), 0o644))
}

// mountFromFstab does what a boot would.
func (r *rig) mountFromFstab(path string) {
	r.t.Helper()
	pgtest.NeedRoot(r.t)
	if output, err := exec.Command("mount", "--fstab", r.Fstab, "--target", path).CombinedOutput(); err != nil {
		r.t.Fatalf("mount: %v: %s", err, output)
	}
}

func (r *rig) wantSetUp() {
	r.t.Helper()
	r.wantInRAM(pgtest.Database, pgtest.App, true)
	if lines := strings.Count(r.fstab(), r.mount().Mountpoint+" tmpfs "); lines != 1 {
		r.t.Fatalf("fstab has %d lines for the mount:\n%s", lines, r.fstab())
	}
}

func (r *rig) wantPristine() {
	r.t.Helper()
	if got := r.fstab(); got != pgtest.Fstab {
		r.t.Errorf("fstab is now:\n%s", got)
	}
	if mounts := r.mounts(); len(mounts) > 0 {
		r.t.Errorf("%s is still mounted", mounts[0].Mountpoint)
	}
	left := ask[string](r, `select concat_ws(' ',
		(select string_agg(spcname, ' ') from pg_tablespace where spcname !~ '^pg_'),
		(select string_agg(evtname, ' ') from pg_event_trigger),
		(select nspname from pg_namespace where nspname ~ 'pgtempest'),
		(select string_agg(setting, ' ') from pg_file_settings where name = 'temp_tablespaces'),
		nullif(current_setting('temp_tablespaces'), ''))`)
	if left != "" {
		r.t.Errorf("the server still has: %s", left)
	}
	if _, err := os.Lstat(r.location()); err == nil {
		r.t.Errorf("%s still exists", r.location())
	}
	setups, err := state.Dir(r.StateDir).Setups()
	if err != nil || len(setups) > 0 {
		r.t.Errorf("stored setups: %v, %v", setups, err)
	}
}

func wantSteps(t testing.TB, plan *provision.Plan, want string) {
	t.Helper()
	var ids []string
	for _, step := range plan.Steps {
		ids = append(ids, step.ID)
	}
	if got := strings.Join(ids, " "); got != want {
		t.Fatalf("steps are %q, want %q", got, want)
	}
}

func stepOf(t testing.TB, plan *provision.Plan, id string) provision.Step {
	t.Helper()
	i := slices.IndexFunc(plan.Steps, func(step provision.Step) bool { return step.ID == id })
	if i < 0 {
		t.Fatalf("the plan has no %s step: %v", id, plan.Steps)
	}
	return plan.Steps[i]
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func wantRefusal(t testing.TB, err error, parts ...string) provision.RefusalError {
	t.Helper()
	refusal, ok := errors.AsType[*provision.RefusalError](err)
	if !ok || refusal.Next == "" {
		t.Fatalf("got %v, want a refusal with a next step, about %q", err, parts)
	}
	wantText(t, refusal.Error()+"\n"+strings.Join(refusal.Commands, "\n"), parts...)
	return *refusal
}

func wantFailure(t testing.TB, err error, parts ...string) {
	t.Helper()
	_, refused := errors.AsType[*provision.RefusalError](err)
	if err == nil || refused {
		t.Fatalf("got %v, want a failure about %q", err, parts)
	}
	wantText(t, err.Error(), parts...)
}

func (r *rig) refusesSetup(spec ramdisk.Spec, parts ...string) provision.RefusalError {
	r.t.Helper()
	r.standInForService()
	_, err := ramdisk.PlanSetup(r.t.Context(), r.target, spec)
	return wantRefusal(r.t, err, parts...)
}

func (r *rig) refusesUndo(parts ...string) provision.RefusalError {
	r.t.Helper()
	_, err := ramdisk.PlanUndo(r.t.Context(), r.target)
	return wantRefusal(r.t, err, parts...)
}
