package remedy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// A Batch is the plans for several databases, which are reviewed as one and applied in turn.
type Batch struct {
	// Review has the steps and the notes of all the plans. It is only for showing.
	Review *provision.Plan
	plans  []*provision.Plan
}

func batchOf(plan *provision.Plan) *Batch { return &Batch{plan, []*provision.Plan{plan}} }

// planEach leaves out a database whose plan is refused or fails, so that it does not keep the others from their remedy.
func planEach(ctx context.Context, id string, requests []request) (*Batch, error) {
	b := &Batch{Review: &provision.Plan{}}
	var firstErr error
	for _, r := range requests {
		plan, err := r.plan(ctx)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			b.Review.Warnings = append(b.Review.Warnings, fmt.Sprintf("Database %s is left out: %v", r.finding.Database, err))
			if firstErr == nil {
				firstErr = err
			}
		default:
			b.add(r.finding.Database, plan)
		}
	}
	if len(b.plans) == 0 && firstErr != nil {
		return nil, firstErr
	}
	b.Review.Title = fmt.Sprintf("Fix %s in %s", id, units.Plural(int64(len(b.plans)), "database"))
	return b, nil
}

func (b *Batch) add(database string, plan *provision.Plan) {
	// One session can be the cause in several databases, and is ended once.
	if len(plan.Steps) == 0 || slices.ContainsFunc(b.plans, func(p *provision.Plan) bool { return p.Title == plan.Title }) {
		return
	}
	b.plans = append(b.plans, plan)
	for _, step := range plan.Steps {
		step.Title = database + ": " + step.Title
		b.Review.Steps = append(b.Review.Steps, step)
	}
	b.Review.Warnings = addNew(b.Review.Warnings, plan.Warnings...)
}

func addNew(list []string, more ...string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

// Apply is [provision.Plan.Apply] for the whole batch. It stops at the first plan that fails.
func (b *Batch) Apply(ctx context.Context, progress func(provision.Progress)) error {
	done := 0
	var notCured error
	for _, plan := range b.plans {
		err := plan.Apply(ctx, func(p provision.Progress) {
			p.Step += done
			progress(p)
		})
		_, refused := errors.AsType[*provision.RefusalError](err)
		switch {
		case errors.Is(err, provision.ErrNotCured) && len(b.plans) > 1: // no reason to keep the others from their remedy
			notCured = errors.Join(notCured, fmt.Errorf("%s: %w", plan.Title, err))
		case refused && done > 0: // not a refusal any more, which would say that nothing was changed
			return errors.New(plan.Title + ": " + err.Error())
		case err != nil && done > 0:
			return fmt.Errorf("%s: %w", plan.Title, err)
		case err != nil:
			return err
		}
		done += len(plan.Steps)
		b.Review.Afterwards = addNew(b.Review.Afterwards, plan.Afterwards...)
	}
	return notCured
}
