package remedy_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A rig is a server on which a finding is provoked and then fixed.
type rig struct {
	*pgtest.Cluster
	t      *testing.T
	target provision.Target
}

func start(t *testing.T, configuration ...string) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, pgtest.Start(t, configuration...))
}

// rigOn stands in for the service, without which every setup would need repair.
func rigOn(t *testing.T, c *pgtest.Cluster) *rig {
	marker, err := protection.Mark(state.Dir(c.StateDir), protection.EveryServer)
	pgtest.Must(t, err)
	t.Cleanup(marker.Close)
	pgtest.Must(t, marker.Renew(time.Hour))
	return &rig{c, t, provision.Target{Server: pgtest.Parse(t, c.AdminString()), Fstab: c.Fstab, StateDir: c.StateDir, Wait: pgtest.Patience}}
}

// config is for one database, or for all if only is empty.
func (r *rig) config(only string) monitor.Config {
	return monitor.Config{Server: r.target.Server, Only: only, Fstab: r.Fstab, StateDir: r.StateDir}
}

// watch starts a monitor like the console's, which ends with the test.
func (r *rig) watch(only string) *monitor.Monitor {
	config := r.config(only)
	config.Interval = 250 * time.Millisecond
	m := monitor.Watch(r.t.Context(), config)
	r.t.Cleanup(m.Close)
	return m
}

func (r *rig) look() pgstat.Snapshot { return r.lookFor(1600 * time.Millisecond) }

// lookLonger goes on while a finding is in doubt, as doctor does.
func (r *rig) lookLonger(id string) pgstat.Snapshot {
	r.t.Helper()
	s, err := monitor.TakeWhile(r.t.Context(), r.config(pgtest.Database), pgstat.Thorough, 1600*time.Millisecond,
		func(s *pgstat.Snapshot) bool { return s.WatchedFor < 15*time.Second && diagnose.InDoubt(s, id) })
	pgtest.Must(r.t, err)
	return s
}

func (r *rig) lookFor(watch time.Duration) pgstat.Snapshot {
	r.t.Helper()
	s, err := monitor.Take(r.t.Context(), r.config(pgtest.Database), pgstat.Thorough, watch)
	pgtest.Must(r.t, err)
	return s
}

func text(f diagnose.Finding) string {
	return strings.Join(slices.Concat([]string{f.Severity.String(), f.Summary}, f.WhoLines(), f.Evidence, f.Statements,
		[]string{f.Remedy.String()}), "\n")
}

func findingIn(s pgstat.Snapshot, id string) (diagnose.Finding, bool) {
	findings := diagnose.Findings(s)
	if i := slices.IndexFunc(findings, func(f diagnose.Finding) bool { return f.ID == id }); i >= 0 {
		return findings[i], true
	}
	return diagnose.Finding{}, false
}

func shows(s pgstat.Snapshot, id string, parts ...string) error {
	f, found := findingIn(s, id)
	if !found {
		return fmt.Errorf("no %s among %+v; unchecked: %v", id, diagnose.Findings(s), diagnose.Unchecked(s))
	}
	for _, part := range parts {
		if !strings.Contains(text(f), part) {
			return fmt.Errorf("%q is missing from:\n%s", part, text(f))
		}
	}
	if len(f.Evidence) == 0 || f.Cost == "" || f.Remedy == nil || f.Risk == "" {
		return fmt.Errorf("%s is incomplete: %+v", id, f)
	}
	return checkCommands(f)
}

// checkCommands fails if fix would refuse the flags that a remedy gives it.
func checkCommands(f diagnose.Finding) error {
	for _, action := range f.Remedy {
		c, ok := action.(advice.Command)
		if !ok || c.Job > advice.Recycle {
			continue
		}
		options := remedy.Options{PID: c.PID, Rewrite: c.Job == advice.Rewrite, Recycle: c.Job == advice.Recycle}
		if err := remedy.Check(c.Finding, options); err != nil {
			return fmt.Errorf("%s: %w", c.Line(), err)
		}
		if c.Job == advice.Fix && c.Finding == f.ID && !f.Fixable {
			return fmt.Errorf("%s would be refused", c.Line())
		}
	}
	return nil
}

// finds waits for a finding whose text has all of parts.
func (r *rig) finds(id string, parts ...string) (s pgstat.Snapshot) {
	r.t.Helper()
	pgtest.Eventually(r.t, func() error {
		if slices.Contains(parts, "warning") {
			s = r.lookLonger(id)
		} else {
			s = r.look()
		}
		return shows(s, id, parts...)
	})
	return s
}

// clears waits until the findings have been looked for and are not there.
func (r *rig) clears(ids ...string) {
	r.t.Helper()
	pgtest.Eventually(r.t, func() error { return lacks(r.look(), ids...) })
}

func lacks(s pgstat.Snapshot, ids ...string) error {
	for _, id := range ids {
		if f, found := findingIn(s, id); found {
			return fmt.Errorf("%s is there:\n%s", id, text(f))
		}
		if why := diagnose.Unchecked(s)[id].Reason; why != "" {
			return fmt.Errorf("%s was not checked: %s", id, why)
		}
	}
	return nil
}

func (r *rig) plan(s pgstat.Snapshot, id string, options remedy.Options) *provision.Plan {
	r.t.Helper()
	plan, err := remedy.Plan(r.t.Context(), r.target, s, id, options)
	pgtest.Must(r.t, err)
	if len(plan.Steps) == 0 {
		r.t.Fatalf("the plan for %s is empty", id)
	}
	return plan
}

// fix returns the results that the steps report.
func (r *rig) fix(s pgstat.Snapshot, id string, options remedy.Options) (results string) {
	r.t.Helper()
	pgtest.Must(r.t, r.plan(s, id, options).Apply(r.t.Context(), func(p provision.Progress) {
		if p.State == provision.Done {
			results += p.Detail + "\n"
		}
	}))
	return results
}

func wantRefusal(t *testing.T, err error, part string) {
	t.Helper()
	_, ok := errors.AsType[*provision.RefusalError](err)
	if !ok || !strings.Contains(err.Error(), part) {
		t.Fatalf("got %v, want a refusal about %q", err, part)
	}
}

func (r *rig) setup(spec ramdisk.Spec) {
	r.t.Helper()
	plan, err := ramdisk.PlanSetup(r.t.Context(), r.target, spec)
	pgtest.Must(r.t, err)
	pgtest.Must(r.t, plan.Apply(r.t.Context(), nil))
}

func (r *rig) sql(statements ...string) {
	r.t.Helper()
	admin := r.Admin()
	defer admin.Close()
	admin.Exec(statements...)
}

func ask[T any](r *rig, sql string, args ...any) T {
	r.t.Helper()
	admin := r.Admin()
	defer admin.Close()
	return pgtest.Value[T](admin, sql, args...)
}

// storm runs an application that must meet no error, until the end of the test.
func (r *rig) storm(clients ...storm.Client) {
	if len(clients) == 0 {
		clients = []storm.Client{
			{Name: "erp", Habit: storm.Pooled(3, 10), Pause: 5 * time.Millisecond, Lifetime: 2 * time.Second},
			{Name: "reports", Habit: storm.CreateAndDrop, Pause: 50 * time.Millisecond},
		}
	}
	s := storm.Start(r.t.Context(), r.AppString(), clients...)
	r.t.Cleanup(func() {
		if failures := s.Stop(); len(failures) > 0 {
			r.t.Errorf("the application failed: %v", failures)
		}
	})
	pgtest.Until(r.t, "the storm has begun", func() bool { return s.Statements() > 0 })
}

// bloat leaves over 16 MiB of dead catalog rows. Wide tables do that quickest.
func (r *rig) bloat() {
	r.t.Helper()
	r.sql(`DO $$ DECLARE columns text := (SELECT string_agg('c' || g || ' int', ',') FROM generate_series(1, 1000) g); BEGIN
		FOR i IN 1..100 LOOP EXECUTE format('CREATE TEMP TABLE wide%s (%s)', i, columns); END LOOP; COMMIT;
		FOR i IN 1..100 LOOP EXECUTE format('DROP TABLE wide%s', i); END LOOP; END $$`,
		"CREATE TABLE IF NOT EXISTS keeps_the_last_page (id int)")
}

func (r *rig) alive(pid int32) bool {
	return ask[bool](r, "select exists (select from pg_stat_activity where pid = $1)", pid)
}

func (r *rig) inRAM(database, role string) bool {
	session := r.Connect(database, role)
	defer session.Close()
	session.Exec("CREATE TEMP TABLE witness (id int)")
	return strings.HasPrefix(pgtest.Value[string](session, "select pg_relation_filepath('witness')"), "pg_tblspc/")
}
