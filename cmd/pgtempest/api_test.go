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
	// promisesFile is only ever added to.
	promisesFile = "testdata/api.txt"
	addCommand   = "go test ./cmd/pgtempest -run TestAPI -new-api"
)

var newAPI = flag.Bool("new-api", false, "add new promises to "+promisesFile)

// TestAPI covers all that other programs may rely on: see currentAPI.
func TestAPI(t *testing.T) {
	pgtest.Must(t, comparePromises(t, currentAPI(t), promisesFile, *newAPI))
}

// comparePromises fails if a promised line is not current, whatever update says.
// A current line that is not promised yet fails too, unless update lets it be added.
func comparePromises(t *testing.T, current []string, file string, update bool) error {
	promised := readLines(t, file)
	broken, unlisted := without(promised, current), without(current, promised)
	switch {
	case len(broken) > 0:
		return fmt.Errorf("these promises are broken, so bring them back:\n%s", strings.Join(broken, "\n"))
	case len(unlisted) == 0:
		return nil
	case !update:
		return fmt.Errorf("to promise these for good, run: %s\n%s", addCommand, strings.Join(unlisted, "\n"))
	}
	promised = slices.Sorted(slices.Values(append(promised, unlisted...)))
	return os.WriteFile(file, []byte(strings.Join(promised, "\n")+"\n"), 0o644)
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
		current     string
		update      bool
		says, after string
	}{
		{"a b", false, "<nil>", "a b"},
		{"a b c", false, addCommand, "a b"},
		{"a b c", true, "<nil>", "a b c"},
		{"b c", true, "bring them back:\na", "a b"},
		{"b", false, "bring them back:\na", "a b"},
	} {
		file := t.TempDir() + "/promises"
		pgtest.Must(t, os.WriteFile(file, []byte("a\nb\n"), 0o600))
		err := comparePromises(t, strings.Fields(c.current), file, c.update)
		if after := strings.Join(readLines(t, file), " "); !strings.Contains(fmt.Sprint(err), c.says) || after != c.after {
			t.Errorf("%+v: got %v, and the file holds %q", c, err, after)
		}
	}
}
