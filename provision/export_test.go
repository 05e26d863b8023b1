package provision

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/setup"
)

// Gaps returns what a setup with no flags would set out to repair.
func (t Target) Gaps(ctx context.Context) (setup.Gaps, error) {
	db := &lazyConn{connString: t.ConnString, command: "setup"}
	defer db.close()
	o, err := t.observe(ctx, db)
	if err != nil {
		return nil, err
	}
	place, _, err := o.choosePlace(ctx, Spec{})
	if err != nil {
		return nil, err
	}
	wanted, err := o.checker.Wanted(ctx, place)
	if err != nil {
		return nil, err
	}
	return o.checker.Gaps(ctx, place, wanted)
}
