package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/provision"
)

func printReview(w io.Writer, plan *provision.Plan) {
	if len(plan.Steps) == 0 {
		fmt.Fprintln(w, "Nothing to change.")
	} else {
		fmt.Fprintf(w, "%s\n\n", plain.Line(plan.Title))
	}
	for i, step := range plan.Steps {
		fmt.Fprintf(w, "%2d. %s\n", i+1, plain.Line(step.Title))
		commands := step.Commands
		first := slices.IndexFunc(plan.Steps, func(s provision.Step) bool { return slices.Equal(s.Commands, commands) })
		if first < i && len(commands) > 1 {
			commands = []string{fmt.Sprintf("-- the same statements as in step %d", first+1)}
		}
		for _, text := range append([]string{step.Diff}, commands...) {
			printIndented(w, "      ", text)
		}
		fmt.Fprintln(w)
	}
	const fewSteps = 3
	if len(plan.Steps) > fewSteps { // the first have scrolled away
		fmt.Fprintln(w, "In short:")
		for i, step := range plan.Steps {
			fmt.Fprintf(w, "    (%d) %s\n", i+1, plain.Line(step.Title))
		}
		fmt.Fprintln(w)
	}
	for _, warning := range plan.Warnings {
		fmt.Fprintf(w, "Note: %s\n", plain.Line(warning))
	}
}

func printIndented(w io.Writer, indent, text string) {
	for line := range strings.Lines(plain.Text(text)) {
		fmt.Fprintln(w, indent+strings.TrimSuffix(line, "\n"))
	}
}

func printProgress(w io.Writer, plan *provision.Plan, progress provision.Progress) {
	switch progress.State {
	case provision.Started:
		fmt.Fprintf(w, "[%d/%d] %s\n", progress.Step+1, len(plan.Steps), plain.Line(plan.Steps[progress.Step].Title))
	case provision.Waiting:
		printIndented(w, "      ", "waiting for "+progress.Detail)
	case provision.Done:
		printIndented(w, "      ", progress.Detail)
	}
}

func printAfterwards(w io.Writer, plan *provision.Plan) {
	fmt.Fprintln(w, "Done.")
	for _, note := range plan.Afterwards {
		fmt.Fprintf(w, "- %s\n", plain.Line(note))
	}
}
