// Package wizard is the Setup pane. It has a file for each stage.
package wizard

import (
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The Wizard is the wizard. It shows one stage at a time, and each stage is a pane.
type Wizard struct {
	*scene.Scene
	stage scene.Pane // nil until the first snapshot
}

var stageNames = []string{"Check", "Choose", "Review", "Apply", "Migration", "Proof"}

// New returns a wizard that picks its first stage when it is entered.
func New(s *scene.Scene) *Wizard { return &Wizard{Scene: s} }

// Title implements [scene.Pane].
func (w *Wizard) Title() string { return "Setup" }

// Bindings implements [scene.Pane].
func (w *Wizard) Bindings() []input.Binding {
	if w.stage == nil {
		return nil
	}
	return w.stage.Bindings()
}

// Field implements [scene.Form].
func (w *Wizard) Field() *input.Field {
	if stage, ok := w.stage.(scene.Form); ok {
		return stage.Field()
	}
	return nil
}

// Enter picks the stage that suits the server, unless the operator is in the middle of another.
func (w *Wizard) Enter() {
	switch w.stage.(type) {
	case nil, *checkStage, *migrationStage:
		switch disks := w.Snapshot.RAMDisks; {
		case disks.At.IsZero() && disks.Missing == nil:
			w.stage = nil // until it is known whether there is a RAM disk
		case len(disks.Value) > 0 || w.Do.Survey == nil:
			w.migration()
		default:
			w.check()
		}
	}
}

func (w *Wizard) check()     { w.startCheck(false) }
func (w *Wizard) migration() { w.stage = &migrationStage{Wizard: w} }

// LeaveDatabase forgets a proposal, which was for another database. A benchmark goes on.
func (w *Wizard) LeaveDatabase() {
	if _, benchmarking := w.stage.(*proofStage); !benchmarking {
		w.stage = nil
	}
}

// Waits reports whether the wizard has yet to learn if there is a RAM disk.
func (w *Wizard) Waits() bool { return w.stage == nil }

func (w *Wizard) reviewSetup(spec ramdisk.Spec, from scene.Pane) {
	plan := func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		return ramdisk.PlanSetup(ctx, target, spec)
	}
	ready := spec
	ready.StandbysReady = true
	w.review(plan, from, func() { w.reviewSetup(ready, from) })
}

func (w *Wizard) review(plan scene.Planner, from scene.Pane, confirmStandbys func()) {
	if w.MayChange() {
		w.stage = scene.NewChange(w.Scene, plan, func() { w.stage = from }, w.migration, confirmStandbys)
	}
}

// Render implements [scene.Pane].
func (w *Wizard) Render(width, height int) draw.Block {
	if w.stage == nil {
		return draw.Box(w.Title(), nil, scene.WhyUnknown(w.Snapshot.RAMDisks, width), width, height)
	}
	current := w.stage.Title()
	if review, ok := w.stage.(*scene.Change); ok {
		current = draw.If(review.Begun(), "Apply", "Review")
	}
	stages := draw.Line{draw.Gap(1)}
	for i, name := range stageNames {
		if i > 0 {
			stages = append(stages, draw.Frame.Text(" → "))
		}
		stages = append(stages, draw.If(name == current, draw.Accent.Text("● "+name), draw.Faint.Text(name)))
	}
	return slices.Concat(draw.Block{stages}, w.stage.Render(width, max(height-1, 0)))
}
