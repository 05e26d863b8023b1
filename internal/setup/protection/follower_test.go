package protection

import (
	"testing"

	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func TestAFollowerCoversItsPortOrEveryPortWhileItRuns(t *testing.T) {
	dir := state.Dir(t.TempDir() + "/state")
	want := func(on5432, on5433 bool) {
		t.Helper()
		if a, b := Followed(dir, 5432), Followed(dir, 5433); a != on5432 || b != on5433 {
			t.Errorf("5432 is followed: %v, 5433: %v", a, b)
		}
	}
	mark := func(port uint16) func() {
		release, err := MarkFollowed(dir, port)
		if err != nil {
			t.Fatal(err)
		}
		return release
	}
	want(false, false)
	releaseOne := mark(5432)
	want(true, false)
	releaseAll := mark(0)
	want(true, true)
	releaseAll()
	want(true, false)
	releaseOne()
	want(false, false)
}
