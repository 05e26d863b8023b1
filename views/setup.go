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
	if t, ok := w.stage.(typist); ok {
		return t.field()
	}
	return nil
}

// enter starts from what is there now, unless the operator is in the middle of something.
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
	if !w.mayChange() {
		return
	}
	plan := func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		return target.PlanSetup(ctx, spec)
	}
	w.stage = &reviewStage{newChange(w.scene, plan, func() { w.stage = from }, w.migration), w, spec, from}
}

func (w *setupPane) render(width, height int) draw.Block {
	if w.stage == nil {
		return draw.Box(w.title(), nil, absence(w.Snapshot.RAMDisks, width), width, height)
	}
	current := w.stage.title()
	if review, ok := w.stage.(*reviewStage); ok {
		current = "Review"
		if review.progress != nil {
			current = "Apply"
		}
	}
	trail := draw.Line{draw.Gap(1)}
	for i, name := range stageNames {
		if i > 0 {
			trail = append(trail, draw.Frame.Text(" → "))
		}
		if name == current {
			trail = append(trail, draw.Accent.Text("● "+name))
		} else {
			trail = append(trail, draw.Faint.Text(name))
		}
	}
	return slices.Concat(draw.Block{trail}, w.stage.render(width, max(height-1, 0)))
}

// A reviewStage is a change that can also be held up by standbys.
type reviewStage struct {
	*change
	wizard *setupPane
	spec   provision.Spec
	from   pane
}

func (r *reviewStage) awaitsStandbys() bool {
	refusal := refusalIn(r.err)
	return refusal != nil && refusal.Standbys && r.progress == nil
}

func (r *reviewStage) bindings() []binding {
	if !r.awaitsStandbys() {
		return r.change.bindings()
	}
	return append([]binding{bind("S", "every standby is ready", func() {
		spec := r.spec
		spec.StandbysReady = true
		r.wizard.review(spec, r.from)
	})}, r.change.bindings()...)
}

func (r *reviewStage) render(width, height int) draw.Block {
	if !r.awaitsStandbys() {
		return r.change.render(width, height)
	}
	innerWidth, innerHeight := draw.Inside(width, height)
	refusal := refusalIn(r.err)
	content := slices.Concat(
		draw.Warn.Wrap(refusal.Cause, innerWidth), draw.Block{nil},
		draw.Plain.Wrap("Run this first, then press S here:", innerWidth), commands(refusal.Commands, innerWidth))
	content = r.text.window(content, innerHeight)
	return draw.Box("Prepare the standbys", r.text.note(), content, width, height)
}
