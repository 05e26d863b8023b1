package provision

import (
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

func TestServiceCanReadItsCeiling(t *testing.T) {
	for _, asked := range []int64{units.MiB, units.MiB + 1, 13 * units.GiB / 10} {
		ceiling, err := wholeCeiling(asked)
		read, parseErr := units.ParseSize(safedir.ExactSize(ceiling), 0)
		if err != nil || parseErr != nil || read > asked || asked-read >= units.MiB {
			t.Errorf("%d is read as %d: %v, %v", asked, read, err, parseErr)
		}
	}
	for _, asked := range []int64{-units.GiB, units.MiB - 1} {
		if _, err := wholeCeiling(asked); err == nil || !strings.Contains(err.Error(), "too small") {
			t.Errorf("%d: %v", asked, err)
		}
	}
}
