package tempfiles

import (
	"fmt"
	"os"
	"testing"
)

func TestParse(t *testing.T) {
	for name, want := range map[string]Name{
		"t3_16400": {Temp, 3, 16400}, "t0_7_fsm": {Temp, 0, 7}, "t12_4294967295.2": {Temp, 12, 4294967295},
		"16400": {Permanent, 0, 16400}, "16400_init": {Permanent, 0, 16400},
		"PG_VERSION": {}, "t": {}, "t3": {}, "t3_": {}, "t_3": {}, "12x": {}, "": {}, "..": {},
	} {
		if got := Parse([]byte(name)); got != want {
			t.Errorf("Parse(%q) = %+v, want %+v", name, got, want)
		}
	}
}

func TestEachSurvivesFilesThatVanish(t *testing.T) {
	const files = 3000 // several buffers' worth
	dir := t.TempDir()
	for i := range files {
		if err := os.WriteFile(fmt.Sprintf("%s/t1_%d", dir, i), []byte("abc"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var bytes int64
	err := Each(t.Context(), dir, func(e Entry) {
		if e.Node%2 == 0 {
			if err := os.Remove(dir + "/" + e.FileName()); err != nil {
				t.Fatal(err)
			}
		}
		size, _, _ := e.Stat()
		bytes += size
	})
	if err != nil || bytes != files/2*3 {
		t.Errorf("%d bytes, %v", bytes, err)
	}
	if err := Each(t.Context(), dir+"/missing", nil); err != nil {
		t.Error(err)
	}
}
