package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

func TestEveryCommandOfARemedyParses(t *testing.T) {
	for job := range advice.Jobs {
		for _, database := range []string{"", "erp", "-x", "o'k $1", "Склад  2\x1b"} {
			line := advice.Command{Job: job, Finding: diagnose.CatalogBloat, Database: database, PID: 7, Size: units.GiB}.Line()
			words, err := exec.Command("bash", "-c", `pgtempest() { printf '%s\0' "$@"; }; `+line).Output()
			pgtest.Must(t, err)
			cmd, args, err := newRootCommand().Find(strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00"))
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err == nil {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err != nil || !cmd.HasParent() {
				t.Fatalf("%s: %v", line, err)
			}
			got := cmd.Flag("dbname").Value.String()
			if job <= advice.Resize && got != database {
				t.Errorf("%s names database %q", line, got)
			}
		}
	}
}

var commandWithFlags = regexp.MustCompile(`pgtempest ([a-z]+)( [a-z-]+)??( --?[a-z][a-z-]*)+`)

// The words of findings and screens may name a command too. Its flags must exist, and the last must not lack its value.
func TestEveryCommandInTheWordsOfAFindingOrAScreenParses(t *testing.T) {
	commands := 0
	for _, text := range stringsIn(t, "../../internal", "../../provision", "../../views", "../../ui") {
		for _, at := range commandWithFlags.FindAllStringIndex(text, -1) {
			commands++
			cmd, args, err := newRootCommand().Find(strings.Fields(text[at[0]:at[1]])[1:])
			if strings.HasPrefix(text[at[1]:], " ") {
				args = append(args, "1")
			}
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err != nil {
				t.Errorf("%q: %v", text, err)
			}
		}
	}
	if commands == 0 {
		t.Error("no command was found in the source")
	}
}

// stringsIn returns the string literals of the product's source beneath some directories.
func stringsIn(t *testing.T, dirs ...string) (texts []string) {
	collect := func(node ast.Node) bool {
		literal, ok := node.(*ast.BasicLit)
		if ok && literal.Kind == token.STRING {
			text, _ := strconv.Unquote(literal.Value) // the compiler has taken it
			texts = append(texts, text)
		}
		return true
	}
	for _, dir := range dirs {
		pgtest.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			ast.Inspect(file, collect)
			return err
		}))
	}
	return texts
}
