package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

const (
	// releasedFile is what release ca88f1f promised. Nothing ever changes it.
	releasedFile = "testdata/api.txt"
	// addedFile is what has been promised since.
	addedFile = "testdata/api-added.txt"

	addCommand = "go test ./cmd/pgtempest -run TestAPI -new-api"
)

var newAPI = flag.Bool("new-api", false, "add new promises to "+addedFile)

// TestAPI covers all that other programs may rely on: see currentAPI.
func TestAPI(t *testing.T) {
	pgtest.Must(t, comparePromises(t, currentAPI(t), releasedFile, addedFile, *newAPI))
}

// comparePromises fails if a promised line is not current, whatever update says.
// A current line that is not promised yet fails too, unless update lets it be added.
func comparePromises(t *testing.T, current []string, releasedFile, addedFile string, update bool) error {
	added := readLines(t, addedFile)
	promised := slices.Concat(readLines(t, releasedFile), added)
	broken, unlisted := without(promised, current), without(current, promised)
	switch {
	case len(broken) > 0:
		return fmt.Errorf("these promises are broken, so bring them back:\n%s", strings.Join(broken, "\n"))
	case len(unlisted) == 0:
		return nil
	case !update:
		return fmt.Errorf("to promise these for good, run: %s\n%s", addCommand, strings.Join(unlisted, "\n"))
	}
	added = slices.Sorted(slices.Values(append(added, unlisted...)))
	return os.WriteFile(addedFile, []byte(strings.Join(added, "\n")+"\n"), 0o644)
}

func readLines(t *testing.T, file string) []string {
	content, err := os.ReadFile(file)
	pgtest.Must(t, err)
	return strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func TestAnUpdateAddsPromisesAndNeverRemovesOne(t *testing.T) {
	for _, c := range []struct {
		current          string
		update           bool
		says, addedAfter string
	}{
		{"old later", false, "<nil>", "later"},
		{"old later new", false, addCommand, "later"},
		{"old later new", true, "<nil>", "later new"},
		{"later new", true, "bring them back:\nold", "later"},
		{"old new", true, "bring them back:\nlater", "later"},
		{"later", false, "bring them back:\nold", "later"},
	} {
		released, added := t.TempDir()+"/released", t.TempDir()+"/added"
		pgtest.Must(t, os.WriteFile(released, []byte("old\n"), 0o600))
		pgtest.Must(t, os.WriteFile(added, []byte("later\n"), 0o600))
		err := comparePromises(t, strings.Fields(c.current), released, added, c.update)
		if after := strings.Join(slices.Concat(readLines(t, released), readLines(t, added)), " "); !strings.Contains(fmt.Sprint(err), c.says) || after != "old "+c.addedAfter {
			t.Errorf("%+v: got %v, and the files hold %q", c, err, after)
		}
	}
}
