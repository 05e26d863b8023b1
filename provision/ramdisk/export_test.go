package ramdisk

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
)

// Gaps returns what a setup with no flags would set out to repair.
func Gaps(ctx context.Context, t provision.Target) (setup.Gaps, error) {
	db := t.DB("setup")
	defer db.Close()
	read, err := observe.Read(ctx, t, db, observe.All...)
	if err != nil {
		return nil, err
	}
	o := &observer{Observer: read}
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
