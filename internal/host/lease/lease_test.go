package lease

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestALeasePassesOnWhenItRunsOutOrItsFileIsClosed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lease")
	open := func() *os.File {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { file.Close() })
		return file
	}
	first, second, onlooker := open(), open(), open()
	if err := Take(first, time.Second); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); Take(second, time.Hour) != nil; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a lease that is not renewed does not run out")
		}
	}
	err := Take(first, time.Second)
	if !errors.Is(err, ErrTaken) || !Held(onlooker) {
		t.Errorf("the first holder got %v, and the lease is held: %v", err, Held(onlooker))
	}
	second.Close()
	if Held(onlooker) {
		t.Error("the lease outlived its file")
	}
	err = errors.Join(Share(first, time.Hour), Share(open(), time.Hour))
	if err != nil || !Held(onlooker) {
		t.Errorf("a shared lease: %v, held: %v", err, Held(onlooker))
	}
}
