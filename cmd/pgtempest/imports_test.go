package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/pgtest"
)

func TestImportsRunOneWay(t *testing.T) {
	const module = "github.com/pgtempest/pgtempest/"
	// A package may depend only on those with a lower number, even through an internal package.
	layers := map[string]int{"pgstat": 1, "provision": 1, "views": 2, "ui": 3, "cmd": 4}
	top := func(path string) string {
		name, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
		return name
	}
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`, module+"...").Output()
	pgtest.Must(t, err)
	seen := map[string]bool{}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(line, "|")
		importer, layer := fields[0], top(fields[0])
		seen[layer] = true
		draws := layer == "ui" || layer == "views"
		for imported := range strings.FieldsSeq(fields[1]) {
			charm := slices.Contains([]string{"github.com/charmbracelet/bubbletea", "github.com/charmbracelet/lipgloss"}, imported)
			reachesOut := slices.Contains([]string{"os", "os/exec", "net", "syscall"}, imported)
			if charm && !draws || draws && strings.HasPrefix(imported, "github.com/jackc/") || layer == "views" && reachesOut {
				t.Errorf("%s imports %s", importer, imported)
			}
		}
		for dependency := range strings.FieldsSeq(fields[2]) {
			// What has no layer of its own sits beneath views.
			own := layers[layer]
			if own == 0 {
				own = layers["views"]
			}
			if strings.HasPrefix(dependency, module) && top(dependency) != layer && layers[top(dependency)] >= own {
				t.Errorf("%s depends on %s", importer, dependency)
			}
		}
	}
	for layer := range layers {
		if !seen[layer] {
			t.Errorf("there is no package %s", layer)
		}
	}
}
