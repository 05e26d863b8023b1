package scene

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
)

// A Change takes one plan from review to its result. Everything that the
// console changes goes through it: setup, fixes, and ending a session.
type Change struct {
	*Scene
	phase    phase
	planner  Planner
	plan     *provision.Plan
	progress []*provision.Progress // by step; nil until it starts
	err      error
	confirm  *input.Field
	stop     func()
	text     list.Scroller
	// reviewed is the plan as drawn for one size. With many databases it has thousands of lines.
	reviewed    draw.Block
	reviewedFor [2]int
	exact       bool // the review shows the commands

	// recycling is set once the operator has asked for the same change again, with idle sessions ended.
	recycling bool
	replan    bool // when the run that is being stopped has ended

	// confirmStandbys, if set, plans again once the operator has prepared the standbys.
	confirmStandbys func()
	leave, finish   func()
	// show, if set, brings the change back to the front. The operator can look at other panes while it runs.
	show func()
}

type phase int

const (
	planning phase = iota
	reviewing
	applying
	ended
)

// NewChange starts to plan. Leave goes back, and finish goes on after success. ConfirmStandbys may be nil.
func NewChange(s *Scene, plan Planner, leave, finish, confirmStandbys func()) *Change {
	c := &Change{Scene: s, planner: plan, confirm: input.NewField(""), leave: leave, finish: finish, confirmStandbys: confirmStandbys}
	c.makePlan()
	return c
}

func (c *Change) makePlan() {
	c.phase, c.plan, c.progress, c.err, c.reviewed, c.text = planning, nil, nil, nil, nil, list.Scroller{}
	planner, recycling := c.planner, c.recycling
	c.Do.Plan(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		target.Recycle = recycling
		return planner(ctx, target)
	}, func(plan *provision.Plan, err error) {
		c.plan, c.err, c.phase = plan, err, reviewing
		if err != nil || len(plan.Steps) == 0 {
			c.phase = ended
		}
	})
}

// recycleBinding is offered once a step has waited for a pool. It stops the change, and opens a new review.
func (c *Change) recycleBinding() input.Binding {
	waits := slices.ContainsFunc(c.progress, func(p *provision.Progress) bool {
		return p != nil && p.State == provision.Waiting && c.plan.Steps[p.Step].ID == "drain"
	})
	return input.Bind("c", "recycle the pool", func() {
		c.recycling = true
		if c.phase == applying {
			c.replan = true
			c.stop()
		} else {
			c.makePlan()
		}
	}).OnlyIf(waits && !c.recycling)
}

// Propose opens a change over the current pane.
func (s *Scene) Propose(plan Planner) {
	if s.MayChange() {
		c := NewChange(s, plan, s.Close, s.Close, nil)
		c.show = func() { s.Open(c) }
		c.show()
	}
}

// Title implements [Pane].
func (c *Change) Title() string {
	if c.plan == nil {
		return "Plan"
	}
	return c.plan.Title
}

// Field implements [Form].
func (c *Change) Field() *input.Field {
	if c.phase == reviewing {
		return c.confirm
	}
	return nil
}

// Bindings implements [Pane].
func (c *Change) Bindings() []input.Binding {
	leave := input.Bind("esc", "back", c.leave)
	switch {
	case c.phase == planning:
		return []input.Binding{leave}
	case c.phase == reviewing:
		toggle := func() { c.exact, c.reviewed, c.text = !c.exact, nil, list.Scroller{} }
		several, atEnd := len(c.plan.Steps) > 1, c.text.AtEnd()
		return []input.Binding{
			input.Bind("tab", draw.If(c.exact, "summary", "exact commands"), toggle).OnlyIf(several),
			input.Bind("pgdown", "exact commands", toggle).OnlyIf(several && atEnd && !c.exact).InHelpOnly(),
			c.text.ScrollKeys(), input.Bind("enter", "answer", c.answer), leave,
			c.CopyBinding("ctrl+y", "copy", func() string { return script(c.plan) }),
		}
	case c.phase == applying:
		return []input.Binding{input.Bind("x", "stop here", c.stop), c.recycleBinding()}
	case c.err != nil:
		return []input.Binding{
			input.Bind("S", "every standby is ready", c.confirmStandbys).OnlyIf(c.awaitsStandbys()),
			leave, c.recycleBinding(), input.Bind("enter", "back", c.leave).InHelpOnly(), c.text.ScrollKeys(),
			c.CopyBinding("y", "copy", func() string { return failureText(c.err) }),
		}
	}
	return []input.Binding{input.Bind("enter", "go on", c.finish), input.Bind("esc", "go on", c.finish).InHelpOnly(), c.text.ScrollKeys()}
}

// Begun reports whether the operator has said yes.
func (c *Change) Begun() bool { return c.progress != nil }

func (c *Change) awaitsStandbys() bool {
	refusal := refusalIn(c.err)
	return refusal != nil && refusal.Standbys && !c.Begun() && c.confirmStandbys != nil
}

func (c *Change) answer() {
	answer := strings.ToLower(strings.TrimSpace(c.confirm.Value()))
	c.confirm.Reset()
	switch {
	case answer == "n" || answer == "no":
		c.leave()
	case answer != "y" && answer != "yes":
		c.Say(draw.Warn, "Type yes and press Enter to go ahead, or press Esc to go back.")
	case c.MayChange():
		c.apply()
	}
}

func (c *Change) apply() {
	c.phase, c.changing, c.text = applying, c, list.Scroller{}
	c.progress = make([]*provision.Progress, len(c.plan.Steps))
	c.stop = c.Do.Apply(c.plan,
		func(p provision.Progress) { c.progress[p.Step] = &p },
		func(err error) {
			c.phase, c.changing, c.err, c.text = ended, nil, err, list.Scroller{}
			if c.replan && err != nil {
				c.replan = false
				c.makePlan()
			}
			if c.show != nil {
				c.show()
			}
		})
}

// Render implements [Pane].
func (c *Change) Render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	var content draw.Block
	switch {
	case c.phase == planning:
		content = draw.Faint.Block("Looking at the server and the host…")
	case c.phase == reviewing:
		return c.renderReview(width, height)
	case c.Begun():
		content = c.steps(innerWidth, innerHeight)
	case c.awaitsStandbys():
		return c.text.Box("Prepare the standbys", standbySteps(refusalIn(c.err), innerWidth), width, height)
	case c.err != nil:
		content = Failure(c.err, innerWidth)
	default:
		content = slices.Concat(draw.Good.Wrap("Nothing to change.", innerWidth), notes(c.plan.Warnings, draw.Warn.Text("▲ "), innerWidth))
	}
	return c.text.Box(c.Title(), content, width, height)
}

// renderReview keeps the question in sight, beneath the text.
func (c *Change) renderReview(width, height int) draw.Block {
	innerWidth, room := draw.InnerWidth(width), draw.InnerHeight(height)-2
	if c.reviewed == nil || c.reviewedFor != [2]int{width, height} {
		c.reviewed, c.reviewedFor = review(c.plan, c.exact, innerWidth, room), [2]int{width, height}
	}
	content := c.text.Window(c.reviewed, room).Fit(innerWidth, room)
	more := draw.If(c.text.AtEnd(), nil, draw.Line{draw.Accent.Text("↓ There is more to read below.")})
	question := append(draw.Line{draw.Warn.Text("Nothing is changed yet. Type yes to go ahead: ")}, c.confirm.Render(12)...)
	return draw.Box(c.Title(), c.text.Note(), append(content, more, question), width, height)
}

// steps puts the outcome above the list, so that a long list cannot hide it.
func (c *Change) steps(width, height int) draw.Block {
	var block draw.Block
	switch {
	case c.phase == applying:
	case c.err != nil:
		block = append(Failure(c.err, width), nil)
	default:
		block = draw.Good.Block("✓ Done.")
		proof := slices.IndexFunc(c.plan.Steps, func(s provision.Step) bool { return s.ID == "prove" })
		if proof >= 0 && c.progress[proof] != nil {
			block = draw.Good.Wrap("Done: "+c.progress[proof].Detail, width, draw.Good.Text("✓ "))
		}
		block = append(slices.Concat(block, notes(c.plan.Afterwards, draw.Accent.Text("i "), width)), nil)
	}
	for i, step := range c.plan.Steps {
		mark, ink, latest := draw.Faint.Text("· "), draw.Faint, c.progress[i]
		switch {
		case latest == nil:
		case latest.State == provision.Done:
			mark, ink = draw.Good.Text("✓ "), draw.Plain
		case c.phase == ended:
			mark, ink = draw.Bad.Text("✗ "), draw.Bad
		default:
			mark, ink = draw.Accent.Text("▸ "), draw.Strong
		}
		block = append(block, ink.Wrap(step.Title, width, mark)...)
		if latest != nil && latest.State == provision.Waiting {
			block = append(block, draw.Warn.Wrap("waiting for "+latest.Detail, width, draw.Gap(4))...)
		} else if latest != nil && latest.Detail != "" {
			block = append(block, draw.Faint.Wrap(latest.Detail, width, draw.Gap(4))...)
		}
		if latest != nil && c.phase == applying {
			c.text.Reveal(len(block)-1, height)
		}
	}
	return block
}

func refusalIn(err error) *provision.RefusalError {
	refusal, _ := errors.AsType[*provision.RefusalError](err)
	return refusal
}

// IsChanging reports whether a change is being applied.
func (s *Scene) IsChanging() bool { return s.changing != nil }

// BackToChangeBinding brings a change that is being applied back to the front.
func (s *Scene) BackToChangeBinding() input.Binding {
	return input.Bind("x", "back to the change", func() { s.changing.show() }).OnlyIf(s.IsChanging() && s.changing.show != nil)
}
