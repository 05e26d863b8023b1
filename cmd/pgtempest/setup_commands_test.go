package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// commandInText matches a command's name, and the words after it for as long as they are flags or the value of one.
var commandInText = regexp.MustCompile("pgtempest ([a-z]+)((?: [a-z]+-[a-z-]+)?(?: --?[a-zA-Z][\\w-]*(?:[ =][^-\\s`][^\\s`]*)?)*)")

// wantKnownFlags checks each command in a text. Values are not parsed, since the text may have a placeholder there.
func wantKnownFlags(t *testing.T, source, text string) (checked int) {
	for _, match := range commandInText.FindAllStringSubmatch(text, -1) {
		cmd, _, err := newRootCommand().Find([]string{match[1]})
		if err != nil || !cmd.HasParent() { // the word is part of a sentence
			if strings.Contains(match[2], " --") {
				t.Errorf("%s: there is no command for %q", source, match[0])
			}
			continue
		}
		pgtest.Must(t, cmd.ParseFlags(nil))
		for word := range strings.FieldsSeq(match[2]) {
			name, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
			switch {
			case !strings.HasPrefix(word, "-"):
			case strings.HasPrefix(word, "--") && cmd.Flags().Lookup(name) != nil:
			case len(word) == 2 && cmd.Flags().ShorthandLookup(name) != nil:
			default:
				t.Errorf("%s: %q does not take %s", source, match[0], word)
			}
		}
		checked++
	}
	return checked
}

// textsOf returns a Go file's strings, and the lists of words that begin with the program's name.
func textsOf(t *testing.T, path string) (texts []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
	pgtest.Must(t, err)
	word := func(node ast.Node) string {
		if literal, ok := node.(*ast.BasicLit); ok {
			text, _ := strconv.Unquote(literal.Value)
			return text
		}
		return "VALUE"
	}
	for node := range ast.Preorder(file) {
		call, ok := node.(*ast.CallExpr)
		if ok && len(call.Args) > 1 && word(call.Args[0]) == "pgtempest" {
			var words []string
			for _, arg := range call.Args {
				words = append(words, word(arg))
			}
			texts = append(texts, strings.Join(words, " "))
		}
		if text := word(node); strings.Contains(text, "pgtempest ") {
			texts = append(texts, text)
		}
	}
	return texts
}

func TestCommandsInTheSourceAndTheDocsHaveTheirFlags(t *testing.T) {
	checked := 0
	pgtest.Must(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		switch {
		case err != nil, strings.HasSuffix(path, "_test.go"), strings.Contains(path, "testdata"), strings.HasSuffix(path, "CHANGELOG.md"):
		case strings.HasSuffix(path, ".go"):
			checked += wantKnownFlags(t, path, strings.Join(textsOf(t, path), "\n"))
		case strings.HasSuffix(path, ".md"):
			content, err := os.ReadFile(path)
			checked += wantKnownFlags(t, path, string(content))
			return err
		}
		return err
	}))
	if checked < 100 {
		t.Errorf("only %d commands were found", checked)
	}
}

func TestCommandsForStandbysRunAsPrinted(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "archive_mode = on", "archive_command = 'true'")
	c.Admin().Exec(`CREATE DATABASE "a=b c"`)
	run := func(line string, code int) string {
		t.Helper()
		cmd := c.Pgtempest()
		shell := exec.Command("bash", append([]string{"-c", `"$0" ` + strings.TrimPrefix(line, "pgtempest ") + ` "$@"`}, cmd.Args...)...)
		shell.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "PGDATABASE=") })
		result := pgtest.Finish(t, shell)
		if result.Code != code {
			t.Fatalf("%s: %+v", line, result)
		}
		return result.Stdout + result.Stderr
	}
	printed := regexp.MustCompile(`pgtempest setup --(port|location) .*`)
	lines := printed.FindAllString(run("setup --size erp=16M --size 'a=b c=8M+' --no-service --yes", exitRefused), -1)
	if len(lines) != 2 {
		t.Fatalf("want a command for the primary and one for the standbys, got %q", lines)
	}
	review := run(lines[1]+" --standbys-ready --dry-run", 0)
	if !strings.Contains(review, "16 MiB for database erp") || !strings.Contains(review, "8 MiB for database a=b c") {
		t.Errorf("%s plans:\n%s", lines[1], review)
	}
	run(lines[0]+" --yes", 0)
	got := printed.FindString(run("setup -d erp --size 24M --dry-run", 0))
	if got != strings.Replace(lines[1], "16M", "24M", 1) {
		t.Errorf("a resize prints %q for the standbys, and the first setup %q", got, lines[1])
	}
}
