package postmaster

import (
	"os"
	"path/filepath"
	"testing"
)

func TestATablespaceCountsWhileItsLocationIsMissing(t *testing.T) {
	for _, c := range []struct {
		name, target, location string
		want                   bool
	}{
		{"it is there", "a/there", "a/there", true},
		{"it is missing", "a/gone", "a/gone", true},
		{"its parent is missing too", "a/gone/ram", "a/gone/ram", true},
		{"it is missing beneath a symlink", "alias/gone/", "a/gone", true},
		{"another name is missing", "a/gone", "a/lost", false},
		{"the name is missing in another directory", "a/gone", "b/gone", false},
		{"only one of the two is missing", "a/there", "b/there", false},
	} {
		dir := t.TempDir()
		for _, sub := range []string{"data/pg_tblspc", "a/there", "b"} {
			if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		for link, target := range map[string]string{"alias": "a", "data/pg_tblspc/16400": c.target} {
			if err := os.Symlink(dir+"/"+target, filepath.Join(dir, link)); err != nil {
				t.Fatal(err)
			}
		}
		if got := HasTablespaceIn(dir+"/data", filepath.Join(dir, c.location)); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
