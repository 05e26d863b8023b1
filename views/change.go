package views

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A change takes one plan from review to its result. Everything that the
// console changes goes through it: setup, fixes, and ending a session.
type change struct {
	*scene
	phase    phase
	planner  planner
	plan     *provision.Plan
	progress []*provision.Progress // by step; nil until it starts
	err      error
	confirm  *field
	stop     func()
	text     scroller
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

// newChange starts to plan. Leave goes back, and finish goes on after success. ConfirmStandbys may be nil.
func newChange(s *scene, plan planner, leave, finish, confirmStandbys func()) *change {
	c := &change{scene: s, planner: plan, confirm: newField(""), leave: leave, finish: finish, confirmStandbys: confirmStandbys}
	c.makePlan()
	return c
}

func (c *change) makePlan() {
	c.phase, c.plan, c.progress, c.err, c.reviewed, c.text = planning, nil, nil, nil, nil, scroller{}
	planner, recycling := c.planner, c.recycling
	c.do.Plan(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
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
func (c *change) recycleBinding() binding {
	waits := slices.ContainsFunc(c.progress, func(p *provision.Progress) bool {
		return p != nil && p.State == provision.Waiting && c.plan.Steps[p.Step].ID == "drain"
	})
	return bind("c", "recycle the pool", func() {
		c.recycling = true
		if c.phase == applying {
			c.replan = true
			c.stop()
		} else {
			c.makePlan()
		}
	}).onlyIf(waits && !c.recycling)
}

// propose opens a change over the current pane.
func (s *scene) propose(plan planner) {
	if s.mayChange() {
		c := newChange(s, plan, s.close, s.close, nil)
		c.show = func() { s.open(c) }
		c.show()
	}
}

func (c *change) title() string {
	if c.plan == nil {
		return "Plan"
	}
	return c.plan.Title
}

func (c *change) field() *field {
	if c.phase == reviewing {
		return c.confirm
	}
	return nil
}

func (c *change) bindings() []binding {
	leave := bind("esc", "back", c.leave)
	switch {
	case c.phase == planning:
		return []binding{leave}
	case c.phase == reviewing:
		toggle := func() { c.exact, c.reviewed, c.text = !c.exact, nil, scroller{} }
		several, atEnd := len(c.plan.Steps) > 1, c.text.atEnd()
		return []binding{
			bind("tab", either(c.exact, "summary", "exact commands"), toggle).onlyIf(several),
			bind("pgdown", "exact commands", toggle).onlyIf(several && atEnd && !c.exact).inHelpOnly(),
			c.text.ScrollKeys(), bind("enter", "answer", c.answer), leave, c.copyBinding("ctrl+y", "copy", func() string { return script(c.plan) }),
		}
	case c.phase == applying:
		return []binding{bind("x", "stop here", c.stop), c.recycleBinding()}
	case c.err != nil:
		return []binding{
			bind("S", "every standby is ready", c.confirmStandbys).onlyIf(c.awaitsStandbys()),
			leave, c.recycleBinding(), bind("enter", "back", c.leave).inHelpOnly(), c.text.ScrollKeys(),
			c.copyBinding("y", "copy", func() string { return failureText(c.err) }),
		}
	}
	return []binding{bind("enter", "go on", c.finish), bind("esc", "go on", c.finish).inHelpOnly(), c.text.ScrollKeys()}
}

// begun reports whether the operator has said yes.
func (c *change) begun() bool { return c.progress != nil }

func (c *change) awaitsStandbys() bool {
	refusal := refusalIn(c.err)
	return refusal != nil && refusal.Standbys && !c.begun() && c.confirmStandbys != nil
}

func (c *change) answer() {
	answer := strings.ToLower(strings.TrimSpace(c.confirm.Value()))
	c.confirm.Reset()
	switch {
	case answer == "n" || answer == "no":
		c.leave()
	case answer != "y" && answer != "yes":
		c.say(draw.Warn, "Type yes and press Enter to go ahead, or press Esc to go back.")
	case c.mayChange():
		c.apply()
	}
}

func (c *change) apply() {
	c.phase, c.changing, c.text = applying, c, scroller{}
	c.progress = make([]*provision.Progress, len(c.plan.Steps))
	c.stop = c.do.Apply(c.plan,
		func(p provision.Progress) { c.progress[p.Step] = &p },
		func(err error) {
			c.phase, c.changing, c.err, c.text = ended, nil, err, scroller{}
			if c.replan && err != nil {
				c.replan = false
				c.makePlan()
			}
			if c.show != nil {
				c.show()
			}
		})
}

func (c *change) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	var content draw.Block
	switch {
	case c.phase == planning:
		content = draw.Faint.Block("Looking at the server and the host…")
	case c.phase == reviewing:
		return c.renderReview(width, height)
	case c.begun():
		content = c.steps(innerWidth, innerHeight)
	case c.awaitsStandbys():
		return c.text.Box("Prepare the standbys", standbySteps(refusalIn(c.err), innerWidth), width, height)
	case c.err != nil:
		content = failure(c.err, innerWidth)
	default:
		content = slices.Concat(draw.Good.Wrap("Nothing to change.", innerWidth), notes(c.plan.Warnings, draw.Warn.Text("▲ "), innerWidth))
	}
	return c.text.Box(c.title(), content, width, height)
}

// renderReview keeps the question in sight, beneath the text.
func (c *change) renderReview(width, height int) draw.Block {
	innerWidth, room := draw.InnerWidth(width), draw.InnerHeight(height)-2
	if c.reviewed == nil || c.reviewedFor != [2]int{width, height} {
		c.reviewed, c.reviewedFor = review(c.plan, c.exact, innerWidth, room), [2]int{width, height}
	}
	content := c.text.window(c.reviewed, room).Fit(innerWidth, room)
	more := either(c.text.atEnd(), nil, draw.Line{draw.Accent.Text("↓ There is more to read below.")})
	question := append(draw.Line{draw.Warn.Text("Nothing is changed yet. Type yes to go ahead: ")}, c.confirm.render(12)...)
	return draw.Box(c.title(), c.text.note(), append(content, more, question), width, height)
}

// steps puts the outcome above the list, so that a long list cannot hide it.
func (c *change) steps(width, height int) draw.Block {
	var block draw.Block
	switch {
	case c.phase == applying:
	case c.err != nil:
		block = append(failure(c.err, width), nil)
	default:
		block = draw.Good.Block("✓ Done.")
		if proof := slices.IndexFunc(c.plan.Steps, func(s provision.Step) bool { return s.ID == "prove" }); proof >= 0 && c.progress[proof] != nil {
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
			c.text.reveal(len(block)-1, height)
		}
	}
	return block
}

func refusalIn(err error) *provision.RefusalError {
	refusal, _ := errors.AsType[*provision.RefusalError](err)
	return refusal
}

// isChanging reports whether a change is being applied.
func (s *scene) isChanging() bool { return s.changing != nil }

// backToChangeBinding brings a change that is being applied back to the front.
func (s *scene) backToChangeBinding() binding {
	return bind("x", "back to the change", func() { s.changing.show() }).onlyIf(s.isChanging() && s.changing.show != nil)
}
