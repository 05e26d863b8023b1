package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

const module = "github.com/pgtempest/pgtempest/"

// layers are the groups of packages, the lowest first. Groups of one layer do not import each other.
var layers = [][]string{
	{"internal/text", "packaging"},
	{"internal/host"},
	{"internal/pg"},
	{"internal/setup"},
	{"pgstat", "provision"},
	{"internal/diagnose"},
	{"internal/remedy"},
	{"internal/output"},
	{"internal/watch"},
	{"internal/lab"},
	{"views"},
	{"ui"},
	{"cmd"},
}

// groupOf returns the group of one of this module's packages, and its layer or -1.
func groupOf(path string) (group string, layer int) {
	for layer, groups := range layers {
		for _, group := range groups {
			if strings.HasPrefix(path+"/", module+group+"/") {
				return group, layer
			}
		}
	}
	return "", -1
}

// importsByPackage lists what each package of the product imports, without its tests.
func importsByPackage(t *testing.T) map[string][]string {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	pgtest.Must(t, err)
	imports := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Fields(line)
		if !strings.HasPrefix(fields[0], module+"test/") {
			imports[fields[0]] = fields[1:]
		}
	}
	return imports
}

func TestAGroupImportsOnlyGroupsBeneathIt(t *testing.T) {
	empty := slices.Concat(layers...)
	for importer, imports := range importsByPackage(t) {
		group, layer := groupOf(importer)
		if layer < 0 {
			t.Errorf("%s is in no group", importer)
		}
		empty = slices.DeleteFunc(empty, func(g string) bool { return g == group })
		for _, imported := range imports {
			if theirGroup, theirLayer := groupOf(imported); theirGroup != group && theirLayer >= layer {
				t.Errorf("%s imports %s, which is not beneath it", importer, imported)
			}
		}
	}
	if len(empty) > 0 {
		t.Errorf("these groups have no package: %v", empty)
	}
}

func TestOnlyTheConsoleDrawsAndItDoesNotQuery(t *testing.T) {
	charm := []string{"bubbletea", "bubbles", "lipgloss"}
	for importer, imports := range importsByPackage(t) {
		group, _ := groupOf(importer)
		console := group == "ui" || group == "views"
		for _, imported := range imports {
			draws := slices.ContainsFunc(charm, func(name string) bool { return strings.HasPrefix(imported, "github.com/charmbracelet/"+name) })
			queries := strings.HasPrefix(imported, "github.com/jackc/")
			reachesOut := slices.Contains([]string{"os", "os/exec", "net", "syscall"}, imported)
			if draws && !console || queries && console || reachesOut && group == "views" {
				t.Errorf("%s imports %s", importer, imported)
			}
		}
	}
}
