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

// newWizard returns a wizard that picks its first stage when it is entered.
func newWizard(s *scene) *setupPane { return &setupPane{scene: s} }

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

// leaveDatabase forgets a proposal, which was for another database. A benchmark goes on.
func (w *setupPane) leaveDatabase() {
	if _, benchmarking := w.stage.(*proofStage); !benchmarking {
		w.stage = nil
	}
}

// waits reports whether the wizard has yet to learn if there is a RAM disk.
func (w *setupPane) waits() bool { return w.stage == nil }

func (w *setupPane) reviewSetup(spec provision.Spec, from pane) {
	plan := func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		return target.PlanSetup(ctx, spec)
	}
	ready := spec
	ready.StandbysReady = true
	w.review(plan, from, func() { w.reviewSetup(ready, from) })
}

func (w *setupPane) review(plan planner, from pane, confirmStandbys func()) {
	if w.mayChange() {
		w.stage = newChange(w.scene, plan, func() { w.stage = from }, w.migration, confirmStandbys)
	}
}

func (w *setupPane) render(width, height int) draw.Block {
	if w.stage == nil {
		return draw.Box(w.title(), nil, whyUnknown(w.Snapshot.RAMDisks, width), width, height)
	}
	current := w.stage.title()
	if review, ok := w.stage.(*change); ok {
		current = either(review.begun(), "Apply", "Review")
	}
	stages := draw.Line{draw.Gap(1)}
	for i, name := range stageNames {
		if i > 0 {
			stages = append(stages, draw.Frame.Text(" → "))
		}
		stages = append(stages, either(name == current, draw.Accent.Text("● "+name), draw.Faint.Text(name)))
	}
	return slices.Concat(draw.Block{stages}, w.stage.render(width, max(height-1, 0)))
}
