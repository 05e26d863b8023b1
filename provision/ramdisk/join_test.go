package ramdisk_test

import (
	"slices"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func TestPartsAreAppliedInTurnAndALateRefusalIsAFailure(t *testing.T) {
	r := start(t)
	var whole provision.Plan
	first := r.plan(ramdisk.Spec{Size: 16 * mib})
	whole.Append("first: ", first)
	whole.Append("second: ", r.plan(ramdisk.Spec{Size: 16 * mib})) // the first leaves it nothing to do
	if len(whole.Steps) != 2*len(first.Steps) || !slices.Equal(whole.Warnings, first.Warnings) {
		t.Fatalf("the whole is %+v", whole)
	}
	var last provision.Progress
	wantFailure(t, whole.Apply(t.Context(), func(p provision.Progress) { last = p }), "has changed since")
	wantText(t, whole.Steps[last.Step].Title, "first: Check")
	r.wantInRAM(pgtest.Database, pgtest.App, true)
}
