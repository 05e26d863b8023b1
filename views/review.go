package views

import (
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// review shows a plan: its steps in brief, what to beware of, and then each step exactly.
func review(plan *provision.Plan, width int) draw.Block {
	var brief, exact draw.Block
	for i, step := range plan.Steps {
		number := draw.Accent.Textf("%2d ", i+1)
		brief = append(brief, draw.Plain.Wrap(step.Title, width, number)...)
		exact = append(append(exact, nil), draw.Strong.Wrap(step.Title, width, number)...)
		exact = append(exact, commands(step.Commands, width)...)
		for line := range strings.Lines(step.Diff) {
			ink := draw.Faint
			if strings.HasPrefix(line, "+") {
				ink = draw.Green
			} else if strings.HasPrefix(line, "-") {
				ink = draw.Red
			}
			exact = append(exact, ink.Wrap(strings.TrimRight(line, "\r\n"), width, draw.Gap(3))...)
		}
	}
	warnings := notes(plan.Warnings, draw.Warn.Text(" ▲ "), width)
	if len(plan.Steps) == 1 {
		return slices.Concat(warnings, exact)
	}
	return slices.Concat(brief, warnings, draw.Block{nil, {draw.Faint.Text("Each step follows exactly. ↓")}}, exact)
}

func commands(lines []string, width int) draw.Block {
	var block draw.Block
	for _, line := range lines {
		block = append(block, draw.Blue.Wrap(line, width, draw.Gap(3))...)
	}
	return block
}

func notes(texts []string, mark draw.Span, width int) draw.Block {
	var block draw.Block
	for _, text := range texts {
		block = append(block, draw.Plain.Wrap(text, width, mark)...)
	}
	return block
}

// script is the plan as text to paste into a ticket.
func script(plan *provision.Plan) string {
	lines := []string{plan.Title}
	for _, step := range plan.Steps {
		lines = append(append(lines, "", "# "+step.Title), step.Commands...)
		if step.Diff != "" {
			lines = append(lines, step.Diff)
		}
	}
	return strings.Join(lines, "\n")
}

func failure(err error, width int) draw.Block {
	refusal := refusalIn(err)
	if refusal == nil {
		return draw.Bad.Wrap(err.Error(), width, draw.Bad.Text("✗ "))
	}
	return slices.Concat(
		draw.Block{{draw.Bad.Text("✗ Refused. Nothing was changed.")}, nil},
		labelled("cause", refusal.Cause, width), labelled("next step", refusal.Next, width), commands(refusal.Commands, width))
}

func failureText(err error) string {
	if refusal := refusalIn(err); refusal != nil && len(refusal.Commands) > 0 {
		return strings.Join(refusal.Commands, "\n")
	}
	return err.Error()
}
