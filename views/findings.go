package views

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/service"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

type findingsPane struct {
	*scene.Scene
	*list.List[diagnose.Finding, subject]
	text   list.Scroller
	textOf subject
}

// A subject tells findings apart: an id may stand once for each database.
type subject struct{ id, database string }

func subjectOf(f diagnose.Finding) subject { return subject{f.ID, f.Database} }

func newFindingsPane(s *scene.Scene) *findingsPane {
	return &findingsPane{Scene: s, List: list.New(func() []diagnose.Finding { return slices.Clone(s.Findings) }, subjectOf)}
}

func (*findingsPane) Title() string { return "Findings" }

func (p *findingsPane) Bindings() []input.Binding {
	findings, chosen := p.Rows()
	read := p.text.ScrollKeys()
	if len(findings) == 0 {
		return []input.Binding{read, p.revertBinding()}
	}
	read.SetKeys("pgup", "pgdown")
	read.SetHelp("pgdn", "read on")
	f := findings[chosen]
	bloat := f.ID == diagnose.CatalogBloat
	return []input.Binding{
		read, p.MoveKeys("choose"),
		p.ChangeBinding("f", "review the fix", p.Fix(f.ID, remedy.Options{Database: f.Database})).OnlyIf(f.Fixable),
		p.ChangeBinding("R", "rewrite", p.Fix(f.ID, remedy.Options{Database: f.Database, Rewrite: true})).OnlyIf(bloat),
		p.ChangeBinding("w", "keep small", p.keepCatalogsSmall).OnlyIf(bloat),
		p.RecycleBinding(f.Database).OnlyIf(f.ID == diagnose.RoleOnDisk),
		p.CopyBinding("y", "copy remedy", f.Remedy.String), p.revertBinding(),
	}
}

// revertBinding belongs to no finding, since a remedy that worked has left none.
func (p *findingsPane) revertBinding() input.Binding {
	database := p.Opened
	return p.ChangeBinding("U", "undo the settings of fix", func() {
		p.Propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
			return remedy.PlanRevertAll(ctx, target, database)
		})
	}).InHelpOnly()
}

func (p *findingsPane) keepCatalogsSmall() {
	options := service.Options{VacuumCatalogs: new(true), Database: p.Snapshot.Only}
	p.Propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		return service.PlanRunning(ctx, target, options)
	})
}

func (p *findingsPane) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	var unchecked draw.Block
	for _, group := range p.UncheckedIn("") {
		unchecked = append(unchecked, draw.Faint.Wrap(notChecked(group), innerWidth, draw.Faint.Text(" ? "))...)
	}
	if len(p.Findings) == 0 {
		none := "Nothing is wrong in what can be read. Findings about rates need a few seconds, and those about bloat a little longer."
		if p.Do.Replay != nil {
			none = "No finding was recorded at this moment. A recording does not say what could not be checked."
		}
		return p.text.Box(p.Title(), slices.Concat(draw.Plain.Wrap(none, innerWidth), draw.Block{nil}, unchecked), width, height)
	}
	// The list has one line for what was not checked, and the details have the rest.
	var pointer draw.Block
	if len(unchecked) > 0 {
		pointer = draw.Faint.Block(" ? Not everything was checked: see the end of the text below.")
	}
	lead := p.lead(width, height)
	height -= len(lead)
	top := min(len(p.Findings)+len(pointer)+2, height*2/5)
	view := p.Draw(nil, innerWidth, top-2-len(pointer), func(f diagnose.Finding) draw.Line {
		var impact string
		if f.Impact != nil {
			impact = units.Percent(*f.Impact)
		}
		headline := draw.If(f.Cause == "", " ", "   ") + p.Headline(f)
		return draw.Line{severityMark(f.Severity), draw.Faint.Text(fmt.Sprintf("%5s", impact)), draw.Plain.Text(headline)}
	})
	f := view.Chosen
	if subjectOf(f) != p.textOf {
		p.textOf, p.text = subjectOf(f), list.Scroller{}
	}
	detail := slices.Concat(
		severityInk(f.Severity).Wrap(f.Summary, innerWidth),
		labelled("impact", f.ImpactText(), innerWidth), listed("who", f.WhoLines(), innerWidth),
		listed("evidence", f.Evidence, innerWidth), listed("statements", f.Statements, innerWidth),
		draw.Labelled("cost", f.Cost, innerWidth), draw.Labelled("remedy", p.WithKeys(f.Remedy, f.ID), innerWidth),
		labelled("gain", f.GainText(), innerWidth), draw.Labelled("risk", f.Risk, innerWidth), make(draw.Block, len(pointer)), unchecked)
	title := f.ID + ", " + f.Severity.String() + ", " + draw.If(f.Database == "", "whole cluster", "database "+f.Database) + f.CauseText()
	return slices.Concat(lead, draw.Box(p.Title(), p.Note(), append(view.Lines, pointer...), width, top),
		p.text.Box(title, detail, width, height-top))
}

// lead is the few lines that say where to begin. A low pane keeps those that the list beneath does not repeat.
func (p *findingsPane) lead(width, height int) draw.Block {
	const lowest = 20
	lead, ok := diagnose.LeadOf(p.Findings)
	if !ok {
		return nil
	}
	var lines draw.Block
	rows := lead.Rows(func(r advice.Remedy) string { return p.WithKeys(r, "") })
	if height < lowest {
		rows = slices.DeleteFunc(rows, func(row diagnose.Row) bool { return !row.IsCure })
	}
	for _, row := range rows {
		label := draw.Faint.Text(" " + strings.ToLower(row.Label)).Left(draw.LabelWidth + 1)
		lines = append(lines, draw.Line{label, draw.Plain.Text(draw.Shorten(row.Text, width-draw.LabelWidth-1))})
	}
	return lines
}

// labelled is nothing for an empty text.
func labelled(label, text string, width int) draw.Block {
	return draw.If(text == "", nil, draw.Labelled(label, text, width))
}

func notChecked(group diagnose.UncheckedGroup) string {
	return "Not checked: " + strings.Join(group.IDs, ", ") + ". " + scene.Sentence(group.Reason)
}

func listed(label string, items []string, width int) draw.Block {
	var block draw.Block
	for _, item := range items {
		block = append(block, draw.Plain.Wrap(item, width, draw.Faint.Text(label).Left(draw.LabelWidth), draw.Faint.Text("· "))...)
		label = ""
	}
	return block
}
