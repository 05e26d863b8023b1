package protection

import (
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func TestAMarkCoversItsServerOrEveryServerWhileItIsRenewed(t *testing.T) {
	dir := state.Dir(t.TempDir() + "/state")
	want := func(first, second bool) {
		t.Helper()
		a, b := Protected(dir, "/a"), Protected(dir, "/b")
		if a != first || b != second {
			t.Errorf("/a is protected: %v, /b: %v", a, b)
		}
	}
	mark := func(dataDir string) *Marker {
		marker, err := Mark(dir, dataDir)
		if err == nil {
			err = marker.Renew(time.Hour)
		}
		if err != nil {
			t.Fatal(err)
		}
		return marker
	}
	want(false, false)
	one := mark("/a")
	want(true, false)
	all := mark(EveryServer)
	want(true, true)
	all.Close()
	want(true, false)
	one.Close()
	want(false, false)
}
