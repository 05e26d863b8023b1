package diagnose

import (
	"cmp"
	"slices"
)

// The classes of finding, in the order in which they are shown.
const (
	nearRisk = iota
	cost
	farRisk
)

func (f Finding) class() int {
	switch {
	case f.Impact != nil:
		return cost
	case f.Severity > Info:
		return nearRisk
	}
	return farRisk
}

func worstFirst(a, b Finding) int {
	if a.class() == cost && b.class() == cost {
		return cmp.Compare(*b.Impact, *a.Impact)
	}
	return cmp.Or(cmp.Compare(a.class(), b.class()), cmp.Compare(b.Severity, a.Severity))
}

// Ordered puts near risks first, and then costs by size. A cause comes as early as its worst symptom, with its symptoms after it.
func Ordered(findings []Finding) (inOrder []Finding) {
	slices.SortStableFunc(findings, worstFirst)
	causes := make([]int, len(findings))
	for i := range findings {
		findings[i].Cause = ""
		causes[i] = causeOf(findings[i], findings)
		if causes[i] >= 0 {
			findings[i].Cause = findings[causes[i]].ID
		}
	}
	placed := make([]bool, len(findings))
	var place func(int)
	place = func(i int) {
		placed[i], inOrder = true, append(inOrder, findings[i])
		for symptom, cause := range causes {
			if cause == i {
				place(symptom)
			}
		}
	}
	for root := range findings {
		for causes[root] >= 0 {
			root = causes[root]
		}
		if !placed[root] {
			place(root)
		}
	}
	return inOrder
}

// CauseText follows a title: ", a symptom of churn-pattern".
func (f Finding) CauseText() string {
	if f.Cause == "" {
		return ""
	}
	return ", a symptom of " + f.Cause
}

// Worst is the first of the findings that have the highest severity. There must be one.
func Worst(findings []Finding) Finding {
	return slices.MaxFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
}

// causeOf is an index, or -1.
func causeOf(f Finding, findings []Finding) int {
	for _, id := range ruleOf(f.ID).causes {
		isCause := func(other Finding) bool { return other.ID == id && (other.Database == f.Database || f.Database == "") }
		if i := slices.IndexFunc(findings, isCause); i >= 0 {
			return i
		}
	}
	return -1
}
