//go:build blind

// Package blind scores doctor on loads that were written without sight of its rules. There are
// four independent sets, each of 20 guilty loads and 20 innocent look-alikes. The answers are
// model-labelled: a language model wrote them in the role of a DBA, and no person has checked them.
// A set is blind only until somebody changes a rule because of it.
//
//	go test -tags blind ./test/blind -v -run TestSet1             # score a set, as root
//	go test -tags blind ./test/blind -v -run TestSet1/g07 -plant  # check a load, without doctor
//
// A load has seconds to get ready, so three things are staged: empty pages stand for months of
// catalog bloat, an edited relfrozenxid for a table's age, and commit_delay for a slow WAL disk.
// No load is guilty of lock-manager-waits: those do not last on one core.
package blind

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

var plantOnly = flag.Bool("plant", false, "only plant each load and check that it does what its name says")

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A load is something that happens on a cluster. An innocent one has an empty answer.
type load struct {
	name   string
	answer answer
	steps  []step
}

func guilty(name string, want answer, steps ...step) load { return load{name, want, steps} }
func innocent(name string, steps ...step) load            { return load{name: name, steps: steps} }

// An answer is the warning that a DBA expects.
type answer struct {
	ids      []string // any one of them
	database string
	role     string // empty if none must be named
	involved string // a second database that it is fair to blame
}

// in expects one of the ids, separated by spaces, in the actor's database.
func (a actor) in(ids string) answer { return answer{ids: strings.Fields(ids), database: a.database} }

// named also expects the actor's role to be named.
func (a actor) named(ids string) answer { return a.in(ids).by(a) }

func (a answer) by(culprit actor) answer { a.role = culprit.role; return a }
func (a answer) orIn(other actor) answer { a.involved = other.database; return a }

func (a answer) String() string {
	if a.ids == nil {
		return "no warning"
	}
	text := strings.Join(a.ids, " or ") + " in " + a.database
	if a.involved != "" {
		text += " or " + a.involved
	}
	if a.role != "" {
		text += ", naming " + a.role
	}
	return text
}

type finding struct {
	ID, Severity, Summary string
	Database              string // empty for the cluster
	Evidence              json.RawMessage
	Who                   []struct{ Role string }
}

// ofOneDatabase lists the findings that are of no use unless they say which database they mean.
var ofOneDatabase = []string{"temp-on-disk", "catalog-bloat", "temp-table-neglected", "temp-table-age", "orphaned-temp-tables"}

func (f finding) names(role string) bool {
	listed := slices.ContainsFunc(f.Who, func(who struct{ Role string }) bool { return who.Role == role })
	return listed || strings.Contains(f.Summary+string(f.Evidence), role)
}

func (a answer) matches(findings []finding) bool {
	found := a.ids == nil
	for _, f := range findings {
		if f.Severity == "info" {
			continue
		}
		if a.ids == nil || !slices.Contains([]string{"", a.database, a.involved}, f.Database) {
			return false
		}
		placed := f.Database != "" || !slices.Contains(ofOneDatabase, f.ID)
		found = found || slices.Contains(a.ids, f.ID) && placed && (a.role == "" || f.names(a.role))
	}
	return found
}

// miss runs doctor, and describes a wrong verdict. It returns "" for a right one.
func (s *stage) miss(want answer) string {
	result := s.pgtempest("doctor", "--json")
	var report struct{ Findings []finding }
	err := json.Unmarshal([]byte(result.Stdout), &report)
	if err == nil && want.matches(report.Findings) {
		return ""
	}
	return fmt.Sprintf("answer: %s\ndoctor (exit %d): %s%s", want, result.Code, result.Stdout, result.Stderr)
}

// score runs a set two loads at a time. A load that breaks fails its subtest and is not scored.
func score(t *testing.T, guilty, innocent []load) {
	if len(guilty) != 20 || len(innocent) != 20 {
		t.Fatalf("the set has %d guilty and %d innocent loads, want 20 of each", len(guilty), len(innocent))
	}
	pgtest.NeedRoot(t)
	pgtest.Program(t)
	queue := make(chan load, 40)
	for i := range guilty {
		guilty[i].name = fmt.Sprintf("g%02d %s", i+1, guilty[i].name)
		innocent[i].name = fmt.Sprintf("i%02d %s", i+1, innocent[i].name)
		queue <- guilty[i]
		queue <- innocent[i]
	}
	close(queue)

	var result tally
	var workers sync.WaitGroup
	for core := range 2 {
		workers.Go(func() {
			for l := range queue {
				t.Run(l.name, func(t *testing.T) { result.try(t, l, core) })
			}
		})
	}
	workers.Wait()
	if *plantOnly {
		return
	}
	slices.Sort(result.misses)
	fmt.Printf("%s%s: %d of %d right\n", strings.Join(result.misses, ""), t.Name(), result.scored-len(result.misses), result.scored)
	if len(result.misses) > 0 {
		t.Fail()
	}
}

type tally struct {
	sync.Mutex
	scored int
	misses []string
}

func (r *tally) try(t *testing.T, l load, core int) {
	s := plant(t, l, core)
	if *plantOnly {
		s.prove()
		return
	}
	miss := s.miss(l.answer)
	if t.Failed() {
		return
	}
	r.Lock()
	defer r.Unlock()
	r.scored++
	if miss != "" {
		r.misses = append(r.misses, fmt.Sprintf("MISS %s\n%s\n", l.name, miss))
	}
}
