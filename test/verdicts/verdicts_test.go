//go:build verdicts

// Package verdicts scores doctor on a cluster of five databases: each planted
// cause and each innocent load must give exactly its findings. Run it with make test-verdicts.
package verdicts

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// Most loads are in small, which has fewer sessions than the application's database.
const (
	small = "склад"
	other = "crm"

	monitorRole = "nagios"
)

// A trial is one load and the findings that it must give, each as "id" or "id in database".
// One that is only info has " (info)" after that.
type trial struct {
	name  string
	plant func(*cluster)
	want  []string
	// blames are parts of the findings' text, such as the application and its statement.
	blames []string
	// configuration is added to the server's.
	configuration []string
	// harmless is set for a load that may give any info, but no warning.
	harmless bool
	// remote has the server looked at from another host, as pg_monitor. Only warnings count then, and check must agree.
	remote bool
}

// dependsOnTheHost marks a finding of any severity: whether its cost is large depends on the file system or the CPU.
func dependsOnTheHost(finding string) string { return finding + " (any)" }

func info(findings ...string) (marked []string) {
	for _, f := range findings {
		marked = append(marked, f+" (info)")
	}
	return marked
}

func in(database string, ids ...string) (findings []string) {
	for _, id := range ids {
		findings = append(findings, id+" in "+database)
	}
	return findings
}

func TestVerdicts(t *testing.T) {
	pgtest.NeedRoot(t)
	for _, group := range []struct {
		name   string
		trials []trial
	}{{"causes", causes}, {"innocent", innocent}} {
		var right atomic.Int32
		t.Run(group.name, func(t *testing.T) {
			for _, trial := range group.trials {
				t.Run(trial.name, func(t *testing.T) {
					t.Parallel()
					trial.run(t)
					if !t.Failed() {
						right.Add(1)
					}
				})
			}
		})
		fmt.Printf("%s: %d of %d right\n", group.name, right.Load(), len(group.trials))
	}
}

// run asks doctor once, with no database named.
func (trial trial) run(t *testing.T) {
	c := newCluster(t, trial.configuration)
	if trial.remote {
		c.sql("postgres", "CREATE ROLE "+monitorRole+" LOGIN IN ROLE pg_monitor")
		c.Contain()
	}
	trial.plant(c)
	c.addBystanders()
	run := func(args ...string) pgtest.Result {
		cmd := c.Pgtempest(args...)
		cmd.Env = slices.DeleteFunc(cmd.Env, func(variable string) bool { return strings.HasPrefix(variable, "PGDATABASE=") })
		if trial.remote {
			cmd.Env = append(cmd.Env, "PGUSER="+monitorRole)
		}
		return pgtest.Finish(t, cmd)
	}
	result := run("doctor", "--json")
	var verdict struct {
		Findings []struct {
			ID, Database, Severity string
			Impact                 *float64
		}
		Unknown map[string]string
	}
	if err := json.Unmarshal([]byte(result.Stdout), &verdict); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	var got []string
	for _, f := range verdict.Findings {
		switch title := strings.TrimSuffix(f.ID+" in "+f.Database, " in "); {
		case slices.Contains(trial.want, dependsOnTheHost(title)):
			got = append(got, dependsOnTheHost(title))
		case f.Severity != "info":
			got = append(got, title)
		case !trial.harmless && !trial.remote:
			got = append(got, info(title)...)
		}
		if f.ID == "churn-pattern" && (f.Impact == nil || *f.Impact <= 0) && f.Severity != "info" {
			t.Errorf("%s has no impact:\n%s", f.ID, result.Stdout)
		}
	}
	if trial.remote {
		check := run("check")
		if check.Code != min(1, len(trial.want)) || check.Code == 1 && !strings.Contains(check.Stdout, "import (role erp_app") {
			t.Errorf("check says: %+v", check)
		}
	} else if len(verdict.Unknown) > 0 {
		got = append(got, notChecked)
	}
	want := slices.Sorted(slices.Values(trial.want))
	if !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("got %q, want %q:\n%s", got, want, result.Stdout)
	}
	for _, part := range slices.Concat(trial.blames, c.blames) {
		if !strings.Contains(result.Stdout, part) {
			t.Errorf("%q is missing from:\n%s", part, result.Stdout)
		}
	}
	if strings.Contains(result.Stdout, bystander) || strings.Contains(result.Stdout, secret) {
		t.Errorf("it blames a bystander or shows a literal:\n%s", result.Stdout)
	}
}

// notChecked stands for any finding that doctor says it could not look for.
const notChecked = "(not checked)"
