package wizard

import (
	"slices"

	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

type checkStage struct {
	*Wizard
	survey *ramdisk.Survey
	err    error
	text   list.Scroller
}

// startCheck checks the server. When a setup is being edited and every check passes, it skips to the next stage.
func (w *Wizard) startCheck(editing bool) {
	c := &checkStage{Wizard: w}
	w.stage = c
	w.sampleForWizard()
	w.Do.Survey(w.Snapshot.Focus, func(survey ramdisk.Survey, err error) {
		c.survey, c.err = &survey, err
		allPassed := !slices.ContainsFunc(survey.Checks, func(check ramdisk.Check) bool { return check.Status != ramdisk.Passed })
		if editing && err == nil && allPassed && w.stage == c && w.Do.Plan != nil {
			w.stage = newChooseStage(w, survey)
		}
	})
}

func (*checkStage) Title() string       { return "Check" }
func (*checkStage) Field() *input.Field { return nil }

func (c *checkStage) passed() bool {
	return c.survey != nil && c.err == nil &&
		!slices.ContainsFunc(c.survey.Checks, func(check ramdisk.Check) bool { return check.Status == ramdisk.Failed })
}

func (c *checkStage) Bindings() []input.Binding {
	keys := []input.Binding{c.text.ScrollKeys()}
	switch {
	case c.passed():
		keys = append(keys, input.Bind("enter", "go on", func() {
			if c.MayChange() {
				c.stage = newChooseStage(c.Wizard, *c.survey)
			}
		}))
	case c.survey != nil:
		keys = append(keys, input.Bind("enter", "check again", c.check))
	}
	if c.survey != nil && c.survey.Existing {
		keys = append(keys, input.Bind("esc", "back", c.migration), c.undoBinding())
	}
	return append(keys, c.benchBinding("is it worth it?"), c.proofBinding("v"))
}

func (c *checkStage) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	var content draw.Block
	switch {
	case c.survey == nil:
		content = draw.Faint.Block("Checking the server and the host…")
	case c.err != nil:
		content = scene.Failure(c.err, innerWidth)
	default:
		verdict := draw.Bad.Text("Repair what is marked ✗, then press Enter. Nothing has been changed.")
		if c.passed() {
			verdict = draw.Good.Text("Ready. Press Enter to go on: nothing changes until you say yes.")
		}
		content = slices.Concat(draw.Block{{verdict}, nil}, c.mostToSave(innerWidth))
		marks := [...]draw.Span{
			ramdisk.Passed: draw.Good.Text("✓ "), ramdisk.Warned: draw.Warn.Text("▲ "), ramdisk.Failed: draw.Bad.Text("✗ "),
		}
		checks := slices.Clone(c.survey.Checks)
		slices.SortStableFunc(checks, func(a, b ramdisk.Check) int { return int(b.Status - a.Status) })
		for _, check := range checks {
			content = append(content, draw.Plain.Wrap(check.Detail, innerWidth, marks[check.Status], draw.Strong.Text(check.Name).Left(18))...)
		}
	}
	return c.text.Box("Can temp tables move to RAM here?", content, width, height)
}
