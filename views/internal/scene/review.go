package scene

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// review shows what a plan risks and what it changes, or else the exact commands. It shows both if there is room, or only one step.
func review(plan *provision.Plan, exact bool, width, height int) draw.Block {
	var risks draw.Block
	if len(plan.Warnings) > 0 {
		risks = slices.Concat(draw.Strong.Block("What it risks"), notes(plan.Warnings, draw.Warn.Text(" ▲ "), width), draw.Block{nil})
	}
	switch {
	case len(plan.Steps) == 1:
		return slices.Concat(risks, exactSteps(plan, width))
	case exact:
		return exactSteps(plan, width)
	}
	summary := slices.Concat(changes(plan, width), draw.Block{nil}, risks)
	if both := slices.Concat(summary, exactSteps(plan, width)); len(both) <= height {
		return both
	}
	return summary[:len(summary)-1]
}

// changes gives one line to all the steps of a kind, so that the risks stay in sight with many databases too.
func changes(plan *provision.Plan, width int) draw.Block {
	block := draw.Block{{draw.Strong.Text("What will change"), draw.Faint.Text("  (Tab shows the exact commands)")}}
	alike := map[string]int{}
	for _, step := range plan.Steps {
		alike[step.ID]++
	}
	for _, step := range plan.Steps {
		title, count := step.Title, alike[step.ID]
		if count > 1 && (step.ID != "mount" || count > 3) { // a few mounts are listed, since each takes memory
			title += fmt.Sprintf(" (+%d more)", count-1)
			delete(alike, step.ID)
		}
		if count > 0 && !slices.Contains(stepsThatOnlyLook, step.ID) {
			block = append(block, draw.Plain.Wrap(title, width, draw.Accent.Text(" · "))...)
		}
	}
	return block
}

var stepsThatOnlyLook = []string{"probe", "prove", "service-proof"}

func exactSteps(plan *provision.Plan, width int) (block draw.Block) {
	for i, step := range plan.Steps {
		block = append(block, draw.Strong.Wrap(step.Title, width, draw.Accent.Textf("%2d ", i+1))...)
		block = append(block, commands(step.Commands, width)...)
		for line := range strings.Lines(step.Diff) {
			ink := draw.Faint
			if strings.HasPrefix(line, "+") {
				ink = draw.Green
			} else if strings.HasPrefix(line, "-") {
				ink = draw.Red
			}
			block = append(block, ink.Wrap(strings.TrimRight(line, "\r\n"), width, draw.Gap(3))...)
		}
		block = append(block, nil)
	}
	return block[:len(block)-1]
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

// Failure shows an error, or a refusal with its next step.
func Failure(err error, width int) draw.Block {
	refusal := refusalIn(err)
	if refusal == nil {
		return draw.Bad.Wrap(err.Error(), width, draw.Bad.Text("✗ "))
	}
	return slices.Concat(
		draw.Block{{draw.Bad.Text("✗ Refused. Nothing was changed.")}, nil},
		draw.Labelled("cause", refusal.Cause, width), draw.Labelled("next step", refusal.Next, width), commands(refusal.Commands, width))
}

func failureText(err error) string {
	refusal := refusalIn(err)
	if refusal != nil && len(refusal.Commands) > 0 {
		return strings.Join(refusal.Commands, "\n")
	}
	return err.Error()
}

func standbySteps(refusal *provision.RefusalError, width int) draw.Block {
	const howTo = "Run this first, then press S here. A long command goes on in the next line, and y copies it whole."
	return slices.Concat(draw.Warn.Wrap(refusal.Cause, width), draw.Block{nil}, draw.Plain.Wrap(howTo, width),
		commands(refusal.Commands, width))
}
