package views

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/findings/remedy"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

type findingsPane struct {
	*scene
	choice     subject
	list, text scroller
}

// A subject tells findings apart: an id may stand once for each database.
type subject struct{ id, database string }

func subjectOf(f diagnose.Finding) subject { return subject{f.ID, f.Database} }

func (*findingsPane) title() string { return "Findings" }

func (p *findingsPane) chosen() int {
	return max(0, slices.IndexFunc(p.Findings, func(f diagnose.Finding) bool { return subjectOf(f) == p.choice }))
}

func (p *findingsPane) bindings() []binding {
	if len(p.Findings) == 0 {
		return []binding{p.text.binding()}
	}
	finding := p.Findings[p.chosen()]
	choose := moves("choose", 0, func(by int) {
		p.choice, p.text.top = subjectOf(p.Findings[within(p.chosen()+by, len(p.Findings))]), 0
	})
	read := p.text.binding()
	read.SetKeys("pgup", "pgdown")
	read.SetHelp("pgdn", "read on")
	return []binding{
		read, choose,
		p.changeBinding("f", "review the fix", p.fix(finding.ID, remedy.Options{Database: finding.Database})).onlyIf(finding.Fixable),
		p.changeBinding("R", "rewrite", p.fix(finding.ID, remedy.Options{Database: finding.Database, Rewrite: true})).onlyIf(finding.ID == diagnose.CatalogBloat),
		p.changeBinding("w", "keep small", p.keepCatalogsSmall).onlyIf(finding.ID == diagnose.CatalogBloat),
		p.recycleBinding(finding.Database).onlyIf(finding.ID == diagnose.RoleOnDisk),
		p.copyBinding("y", "copy remedy", finding.Remedy.String),
	}
}

func (p *findingsPane) keepCatalogsSmall() {
	p.propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		return target.PlanWatch(ctx, 0, "--vacuum-catalogs")
	})
}

// fix returns what opens the review of a remedy.
func (s *scene) fix(id string, options remedy.Options) func() {
	return func() {
		snapshot := s.Snapshot
		s.propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
			return remedy.Plan(ctx, target, snapshot, id, options)
		})
	}
}

func (p *findingsPane) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	var unchecked draw.Block
	for _, group := range p.uncheckedIn("") {
		unchecked = append(unchecked, draw.Faint.Wrap(notChecked(group), innerWidth, draw.Faint.Text(" ? "))...)
	}
	if len(p.Findings) == 0 {
		none := "Nothing is wrong in what can be read. Findings about rates need a few seconds, and those about bloat a little longer."
		if p.do.Replay != nil {
			none = "No finding was recorded at this moment. A recording does not say what could not be checked."
		}
		content := p.text.window(slices.Concat(draw.Plain.Wrap(none, innerWidth), draw.Block{nil}, unchecked), innerHeight)
		return draw.Box(p.title(), p.text.note(), content, width, height)
	}
	// The list has one line for what was not checked, and the details have the rest.
	pointer := min(len(unchecked), 1)
	top, chosen := min(len(p.Findings)+pointer+2, height*2/5), p.chosen()
	var rows draw.Block
	for i, end := p.list.around(chosen, len(p.Findings), top-2-pointer); i < end; i++ {
		f := p.Findings[i]
		rows = append(rows, listRow(draw.Line{severityMark(f.Severity), draw.Plain.Text(" " + p.headline(f))}, i == chosen, innerWidth))
	}
	if pointer > 0 {
		rows = append(rows, draw.Line{draw.Faint.Text(" ? Not everything was checked: see the end of the text below.")})
	}

	f := p.Findings[chosen]
	detail := slices.Concat(
		severityInk(f.Severity).Wrap(f.Summary, innerWidth),
		listed("evidence", f.Evidence, innerWidth), listed("statements", f.Statements, innerWidth),
		labelled("cost", f.Cost, innerWidth), labelled("remedy", p.withKeys(f.Remedy, f.ID), innerWidth), labelled("risk", f.Risk, innerWidth),
		make(draw.Block, pointer), unchecked)
	detail = p.text.window(detail, height-top-2)
	return slices.Concat(
		draw.Box(p.title(), p.list.note(), rows, width, top),
		draw.Box(f.ID+", "+f.Severity.String()+", "+either(f.Database == "", "whole cluster", "database "+f.Database), p.text.note(), detail, width, height-top))
}

func (s *scene) headline(f diagnose.Finding) string { return s.inDatabase(f.Database, f.Summary) }

// inDatabase puts a database's name before a text, unless the header names it.
func (s *scene) inDatabase(database, text string) string {
	if database == "" || database == s.Snapshot.Database && !s.showsAll() {
		return text
	}
	const longest = 18 // the text matters more
	return draw.Shorten(database, longest) + ": " + text
}

// uncheckedIn says what could not be checked in a database, or in all that is shown if the name is empty.
func (s *scene) uncheckedIn(database string) []diagnose.UncheckedGroup {
	if s.do.Replay != nil {
		return nil // a recording lacks the clues, which tells nothing of what was checked then
	}
	database = cmp.Or(database, s.opened)
	groups, known := s.unchecked[database]
	if known {
		return groups
	}
	snapshot := s.Snapshot
	if d, found := databaseNamed(&snapshot, database); found {
		snapshot = snapshot.For(d)
		snapshot.Databases.Value = []pgstat.Database{d}
	}
	groups = diagnose.GroupByReason(diagnose.Unchecked(snapshot))
	if s.unchecked == nil {
		s.unchecked = map[string][]diagnose.UncheckedGroup{}
	}
	s.unchecked[database] = groups
	return groups
}

// anythingUnchecked first tries the quietest database, which is the last to be visited. That usually spares going through them all.
func (s *scene) anythingUnchecked() bool {
	if databases := s.Snapshot.Databases.Value; s.showsAll() && len(databases) > 0 && s.uncheckedIn(databases[len(databases)-1].Name) != nil {
		return true
	}
	return s.uncheckedIn("") != nil
}

func notChecked(group diagnose.UncheckedGroup) string {
	return "Not checked: " + strings.Join(group.IDs, ", ") + ". " + sentence(group.Reason)
}

func listed(label string, items []string, width int) draw.Block {
	var block draw.Block
	for _, item := range items {
		block = append(block, draw.Plain.Wrap(item, width, draw.Faint.Text(label).Left(12), draw.Faint.Text("· "))...)
		label = ""
	}
	return block
}
