package ramdisk

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/provision"
)

// Gaps returns what a setup with no flags would set out to repair.
func Gaps(ctx context.Context, t provision.Target) (setup.Gaps, error) {
	db := t.DB("setup")
	defer db.Close()
	o, err := observeAll(ctx, t, db)
	if err != nil {
		return nil, err
	}
	place, _, err := o.choosePlace(ctx, Spec{})
	if err != nil {
		return nil, err
	}
	wanted, err := o.Checker.Wanted(ctx, place)
	if err != nil {
		return nil, err
	}
	return o.Checker.Gaps(ctx, place, wanted)
}
