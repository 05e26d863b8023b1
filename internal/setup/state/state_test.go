package state_test

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

var (
	setup = state.Setup{
		Name: "temp_ram", Location: "/srv/temp", DataDir: "/var/lib/postgresql/17/main", ServerUID: 104, Roles: []string{"erp_app"},
		NoGuard:   true,
		Databases: []state.Database{{Name: "erp", MountPath: "/srv/temp/PG_17_202406281/16384", Size: 1 << 30, Inodes: 1 << 19}},
		OwnedFrom: "/srv/temp", Borrowed: &safedir.Ownership{UID: 1, GID: 2, Mode: 0o755}, FormerSetting: "ssd",
		Logins:     []state.Login{{Role: "erp_app", Until: time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)}},
		Unfinished: &state.Run{Command: "setup", Step: "mount"},
	}
	event = state.Event{
		At: time.Date(2026, 3, 2, 12, 4, 31, 0, time.UTC), Command: "setup", DataDir: "/data", Step: "grant",
		Outcome: state.Begun, Title: "Grant", Commands: []string{"GRANT;"}, Detail: "x",
	}
)

func filled(t *testing.T) (dir state.Dir, setupFile string) {
	dir = state.Dir(t.TempDir() + "/new/state")
	pgtest.Must(t, errors.Join(dir.Save(setup), dir.Append(event)))
	files, _ := filepath.Glob(string(dir) + "/setup-*")
	return dir, files[0]
}

func TestFormat1(t *testing.T) {
	dir, setupFile := filled(t)
	for _, name := range []string{filepath.Base(setupFile), "journal.jsonl"} {
		want, err := os.ReadFile("testdata/format1/" + name)
		got, _ := os.ReadFile(filepath.Join(string(dir), name))
		if err != nil || string(got) != string(want) {
			t.Errorf("%s (%v) is written as:\n%s", name, err, got)
		}
	}
	setups, setupsErr := dir.Setups()
	events, eventsErr := dir.Tail(5)
	pgtest.Must(t, errors.Join(setupsErr, eventsErr))
	if !reflect.DeepEqual(setups, []state.Setup{setup}) || !reflect.DeepEqual(events, []state.Event{event}) {
		t.Errorf("read back as %+v and %+v", setups, events)
	}
}

func TestFormat2HoldsNamesInAnyEncoding(t *testing.T) {
	const win1251 = "\xe1\xf3\xf5"
	foreign := state.Setup{
		Name: "temp_ram", Location: "/srv/temp", Port: 5432, Roles: []string{win1251, "бух"}, Databases: []state.Database{{Name: win1251}},
		Logins: []state.Login{{Database: win1251, Role: win1251}}, Unfinished: &state.Run{Command: "undo", Step: "drain", Only: win1251},
	}
	const name = "/setup-2941d259cd405622.json"
	dir := state.Dir(t.TempDir())
	pgtest.Must(t, dir.Save(foreign))
	want, err := os.ReadFile("testdata/format2" + name)
	got, _ := os.ReadFile(string(dir) + name)
	if err != nil || string(got) != string(want) {
		t.Errorf("%v; it is written as:\n%s", err, got)
	}
	setups, err := dir.Setups()
	if err != nil || !reflect.DeepEqual(setups, []state.Setup{foreign}) {
		t.Errorf("read back as %+v, %v", setups, err)
	}
}

func TestReadingMakesNothing(t *testing.T) {
	dir := state.Dir(t.TempDir() + "/absent")
	setups, setupsErr := dir.Setups()
	events, eventsErr := dir.Tail(5)
	pgtest.Must(t, errors.Join(setupsErr, eventsErr, dir.Writable()))
	_, err := os.Stat(string(dir))
	if err == nil || len(setups)+len(events) > 0 {
		t.Errorf("got %v, %v, and a directory: %t", setups, events, err == nil)
	}
}

func TestUnusableRecordsAreErrors(t *testing.T) {
	for want, spoil := range map[string]func(file string) error{
		"newer pgtempest":           func(file string) error { return os.WriteFile(file, []byte(`{"format": 3, "roles": 7}`), 0o644) },
		"damaged":                   func(file string) error { return os.Truncate(file, 40) },
		"another account can write": func(file string) error { return os.Chmod(file, 0o666) },
		"state: chown it":           func(file string) error { return os.Chmod(filepath.Dir(file), 0o777) },
		"symbolic links":            func(file string) error { return errors.Join(os.Rename(file, file+"~"), os.Symlink(file+"~", file)) },
	} {
		dir, file := filled(t)
		pgtest.Must(t, spoil(file))
		_, err := dir.Setups()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestJournalOutlivesATornLine(t *testing.T) {
	dir, _ := filled(t)
	pgtest.Must(t, os.Truncate(string(dir)+"/journal.jsonl", 30))
	pgtest.Must(t, errors.Join(dir.Append(state.Event{Step: "a"}), dir.Append(state.Event{Step: "b"})))
	for n, want := range map[int]string{1: "b", 9: "ab"} {
		events, err := dir.Tail(n)
		var got []string
		for _, e := range events {
			got = append(got, e.Step)
		}
		if err != nil || strings.Join(got, "") != want {
			t.Errorf("the last %d are %q, %v; want %q", n, got, err, want)
		}
	}
}

func TestLock(t *testing.T) {
	dir, _ := filled(t)
	for range 2 {
		release, err := dir.Lock()
		pgtest.Must(t, err)
		if _, err := dir.Lock(); !errors.Is(err, state.ErrLocked) {
			t.Errorf("a second lock: %v", err)
		}
		release()
	}
}
