package views

import (
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// The setupPane is the wizard. It shows one stage at a time, and each stage is a pane.
type setupPane struct {
	*scene
	stage pane // nil until the first snapshot
}

var stageNames = []string{"Check", "Choose", "Review", "Apply", "Migration", "Proof"}

func (*setupPane) title() string { return "Setup" }

func (w *setupPane) bindings() []binding {
	if w.stage == nil {
		return nil
	}
	return w.stage.bindings()
}

func (w *setupPane) field() *field {
	if stage, ok := w.stage.(form); ok {
		return stage.field()
	}
	return nil
}

// enter picks the stage that suits the server, unless the operator is in the middle of another.
func (w *setupPane) enter() {
	switch w.stage.(type) {
	case nil, *checkStage, *migrationStage:
		switch disks := w.Snapshot.RAMDisks; {
		case disks.At.IsZero() && disks.Problem == "":
			w.stage = nil // until it is known whether there is a RAM disk
		case len(disks.Value) > 0 || w.do.Survey == nil:
			w.migration()
		default:
			w.check()
		}
	}
}

func (w *setupPane) check()     { w.startCheck(false) }
func (w *setupPane) migration() { w.stage = &migrationStage{setupPane: w} }

func (w *setupPane) review(spec provision.Spec, from pane) {
	w.reviewPlan(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		return target.PlanSetup(ctx, spec)
	}, from)
	if review, ok := w.stage.(*reviewStage); ok {
		review.confirmStandbys = func() {
			spec.StandbysReady = true
			w.review(spec, from)
		}
	}
}

func (w *setupPane) reviewPlan(plan planner, from pane) {
	if w.mayChange() {
		w.stage = &reviewStage{change: newChange(w.scene, plan, func() { w.stage = from }, w.migration)}
	}
}

func (w *setupPane) render(width, height int) draw.Block {
	if w.stage == nil {
		return draw.Box(w.title(), nil, whyUnknown(w.Snapshot.RAMDisks, width), width, height)
	}
	current := w.stage.title()
	if review, ok := w.stage.(*reviewStage); ok {
		current = "Review"
		if review.progress != nil {
			current = "Apply"
		}
	}
	stages := draw.Line{draw.Gap(1)}
	for i, name := range stageNames {
		if i > 0 {
			stages = append(stages, draw.Frame.Text(" → "))
		}
		if name == current {
			stages = append(stages, draw.Accent.Text("● "+name))
		} else {
			stages = append(stages, draw.Faint.Text(name))
		}
	}
	return slices.Concat(draw.Block{stages}, w.stage.render(width, max(height-1, 0)))
}

// A reviewStage is the wizard's change. If the server has standbys, it first asks the operator to prepare them.
type reviewStage struct {
	*change
	confirmStandbys func() // nil unless the plan is a setup
}

func (r *reviewStage) awaitsStandbys() bool {
	refusal := refusalIn(r.err)
	return refusal != nil && refusal.Standbys && r.progress == nil && r.confirmStandbys != nil
}

func (r *reviewStage) bindings() []binding {
	if !r.awaitsStandbys() {
		return r.change.bindings()
	}
	return append([]binding{bind("S", "every standby is ready", r.confirmStandbys)}, r.change.bindings()...)
}

func (r *reviewStage) render(width, height int) draw.Block {
	if !r.awaitsStandbys() {
		return r.change.render(width, height)
	}
	innerWidth, innerHeight := draw.Inside(width, height)
	refusal := refusalIn(r.err)
	content := slices.Concat(
		draw.Warn.Wrap(refusal.Cause, innerWidth), draw.Block{nil},
		draw.Plain.Wrap("Run this first, then press S here. A long command goes on in the next line, and y copies it whole.", innerWidth), commands(refusal.Commands, innerWidth))
	content = r.text.window(content, innerHeight)
	return draw.Box("Prepare the standbys", r.text.note(), content, width, height)
}
