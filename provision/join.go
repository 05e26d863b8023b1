package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// Append makes part a part of the plan, which must have no steps of its own. The parts are
// reviewed as one and applied in turn. The titles of the new steps begin with prefix.
func (p *Plan) Append(prefix string, part *Plan) {
	p.parts = append(p.parts, part)
	for _, step := range part.Steps {
		step.Title = prefix + step.Title
		p.Steps = append(p.Steps, step)
	}
	p.Warnings = appendNew(p.Warnings, part.Warnings)
}

// applyParts stops at the first part that fails. One that only did not help is no reason to keep the others from running.
func (p *Plan) applyParts(ctx context.Context, progress func(Progress)) (notCured error) {
	done := 0
	for _, part := range p.parts {
		err := part.Apply(ctx, func(news Progress) {
			news.Step += done
			progress(news)
		})
		switch {
		case errors.Is(err, ErrNotCured):
			notCured = errors.Join(notCured, fmt.Errorf("%s: %w", part.Title, err))
		case err != nil && done > 0:
			return fmt.Errorf("%s: %w", part.Title, asFailure(err))
		case err != nil:
			return err
		}
		done += len(part.Steps)
		p.Afterwards = appendNew(p.Afterwards, part.Afterwards)
	}
	return notCured
}

func appendNew(list, more []string) []string {
	return append(list, lists.Filter(more, func(text string) bool { return !slices.Contains(list, text) })...)
}
