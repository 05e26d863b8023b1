// Package diagnose turns a snapshot into findings, the same way for doctor, fix,
// check, watch and the console. A rule is one small value in a file of its own,
// and looks at nothing but the snapshot.
package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Severity is how much a finding matters. Its values are stored in history.
type Severity int

// The severities, least first.
const (
	Info Severity = iota
	Warning
	Critical
)

func (s Severity) String() string { return [...]string{"info", "warning", "critical"}[s] }

// A Finding is one thing that is wrong, or worth knowing. Its text may hold
// names from the server, and must be made safe before it is shown.
type Finding struct {
	ID       string
	Database string // that it is about; empty for the whole cluster
	Platform string // the name of the ERP platform that it is about, if any
	Severity Severity
	// Impact is the share of the server's time that a cost takes. It is nil for a risk. Estimated is set if no profile has measured it.
	Impact    *float64
	Estimated bool
	Gain      *pgstat.Gain // of the remedy, as a share of the server's time too; nil if it is not known
	Who       []Culprit    // the largest first
	// Cause is the id of the finding above it, if it is a symptom of that.
	Cause    string
	Summary  string   // one line, which names the culprit
	Evidence []string // figures, one statement to a line
	// Statements are the only place for statement text, which history and metrics never hold.
	Statements []string
	Cost       string // what it does to the server
	Remedy     advice.Remedy
	Risk       string // of the remedy
	// Fixable is set when pgtempest fix can carry out the remedy.
	Fixable bool
}

// Title is the id, with the database if it is about one: "catalog-bloat in database erp".
func (f Finding) Title() string {
	if f.Database == "" {
		return f.ID
	}
	return f.ID + " in database " + f.Database
}

// A priority is the kind of harm that a rule is about. It orders findings that are otherwise equal.
type priority int

const (
	dataLoss priority = iota
	outage
	rootCause // of other findings about slowness
	slowness
	goodPractice
)

type rule struct {
	id       string
	about    string // for the manual, and for the shell's completion
	priority priority
	scope    scope
	check    func(Subject) (Finding, bool)
	// whyUnchecked returns why the rule's input could not be read, or nil if it could.
	whyUnchecked func(Subject) *pgstat.Reason
	// needsToSee are the places where it looks for temp tables. A build's setting can keep them out of those.
	needsToSee []platform.Place
	// sampled marks a rule on rates or samples. They wobble around a threshold, so [Steady] holds its finding.
	sampled bool
	// aboutRAMDisks marks a rule whose finding [Steady] stops holding when the RAM disks' limits change.
	aboutRAMDisks bool
	// inDoubt reports whether a longer look could change the verdict. It may be nil.
	inDoubt func(Subject) bool
	// causes are the ids of which it is a symptom, the likeliest first.
	causes []string
}

var rules []rule

func register(r rule) {
	rules = append(rules, r)
	slices.SortFunc(rules, func(a, b rule) int { return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.id, b.id)) })
}

func ruleOf(id string) rule {
	if i := slices.IndexFunc(rules, func(r rule) bool { return r.id == id }); i >= 0 {
		return rules[i]
	}
	return rule{}
}

// IDs lists the ids that findings can have.
func IDs() []string {
	ids := make([]string, len(rules))
	for i, r := range rules {
		ids[i] = r.id
	}
	return ids
}

// Meaning says in one line what a finding means.
func Meaning(id string) string { return ruleOf(id).about }

// Findings applies every rule, and returns what they find, worst first.
func Findings(s pgstat.Snapshot) []Finding { return new(Steady).Findings(s) }

// Steady gives the findings of a series of snapshots without flicker. A finding
// that comes from a rate or a sample stays for a few seconds after it was last seen.
type Steady struct {
	held      map[ruleOn]heldFinding
	limitsSum int64 // of all RAM disks' limits and ceilings, to notice a change in any
}

// A ruleOn is a rule and the database that it was applied to, if any.
type ruleOn struct{ id, database string }

type heldFinding struct {
	Finding
	at time.Time
}

const holdTime = 10 * time.Second

// Findings is the package's [Findings], with the snapshots before this one in mind.
func (t *Steady) Findings(s pgstat.Snapshot) []Finding {
	var limitsSum int64
	for _, disk := range s.RAMDisks.Value {
		limitsSum += disk.SizeBytes + disk.Inodes
	}
	for _, protection := range s.Protections.OrZero() {
		limitsSum += protection.Ceiling.Size
	}
	if limitsSum != t.limitsSum { // a finding about the old limits no longer holds
		t.limitsSum = limitsSum
		maps.DeleteFunc(t.held, func(about ruleOn, _ heldFinding) bool { return ruleOf(about.id).aboutRAMDisks })
	}
	var findings []Finding
	held := map[ruleOn]heldFinding{}
	for _, r := range rules {
		for subject := range r.scope.subjects(&s) {
			finding, found := r.check(subject)
			about := ruleOn{r.id, subject.name()}
			finding.ID, finding.Database = r.id, cmp.Or(about.database, finding.Database)
			if found {
				finding.namePlatform(subject)
				finding.arrangeRemedy()
			}
			seen := heldFinding{finding, s.TakenAt}
			last, wasHeld := t.held[about]
			recent := wasHeld && s.TakenAt.Sub(last.at).Abs() < holdTime
			if recent && (!found || finding.Severity < last.Severity) {
				seen, found = last, true
			}
			if found {
				findings = append(findings, seen.Finding)
			}
			if found && r.sampled {
				held[about] = seen
			}
		}
	}
	t.held = held
	return Ordered(findings)
}
