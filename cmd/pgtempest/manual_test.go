package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
)

var newManual = flag.Bool("new-manual", false, "write the generated tables of the manual again")

// manualPages returns the text of each page by its path.
func manualPages(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../../docs/*.md")
	pgtest.Must(t, err)
	pages := map[string]string{}
	for _, path := range append(paths, "../../README.md", "../../CHANGELOG.md") {
		content, err := os.ReadFile(path)
		pgtest.Must(t, err)
		pages[path] = string(content)
	}
	return pages
}

var generatedTable = regexp.MustCompile(`(?s)<!-- generated: (\w+) -->\n.*?<!-- end -->\n`)

func TestTheManualsTablesAreCurrent(t *testing.T) {
	tables := map[string]string{"flags": flagsTable(), "json": jsonTable(t), "metrics": metricsTable(), "findings": findingsTable(t)}
	for path, text := range manualPages(t) {
		current := generatedTable.ReplaceAllStringFunc(text, func(old string) string {
			name := generatedTable.FindStringSubmatch(old)[1]
			defer delete(tables, name)
			return fmt.Sprintf("<!-- generated: %s -->\n%s<!-- end -->\n", name, tables[name])
		})
		if *newManual {
			pgtest.Must(t, os.WriteFile(path, []byte(current), 0o644))
		} else if current != text {
			t.Errorf("%s is out of date. Run: go test ./cmd/pgtempest -run Manual -new-manual", path)
		}
	}
	for name := range tables {
		t.Errorf("no page has the table of %s", name)
	}
}

func row(cells ...string) string {
	return "| " + strings.ReplaceAll(strings.Join(cells, "\x00"), "|", `\|`) + " |\n"
}

func table(headings []string, rows ...string) string {
	rule := strings.Repeat("|---", len(headings)) + "|\n"
	return strings.ReplaceAll(row(headings...)+rule+strings.Join(rows, ""), "\x00", " | ")
}

// flagsTable has one row for a flag that several commands share.
func flagsTable() string {
	type described struct{ name, meaning string }
	var order []described
	commands := map[described][]string{}
	add := func(command string) func(*pflag.Flag) {
		return func(f *pflag.Flag) {
			d := described{"--" + f.Name, f.Usage}
			if f.Shorthand != "" {
				d.name = "-" + f.Shorthand + ", " + d.name
			}
			_, d.meaning = pflag.UnquoteUsage(f)
			if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) && !strings.Contains(f.Usage, "(default") {
				d.meaning += " (default " + f.DefValue + ")"
			}
			if commands[d] == nil && !f.Hidden && f.Name != "help" {
				order = append(order, d)
			}
			commands[d] = append(commands[d], command)
		}
	}
	root := newRootCommand()
	root.Flag("state-dir").DefValue = "/var/lib/pgtempest for root" // it depends on who runs the test
	root.PersistentFlags().VisitAll(add("all"))
	root.LocalNonPersistentFlags().VisitAll(add("the console"))
	for _, cmd := range slices.DeleteFunc(slices.Clone(root.Commands()), func(cmd *cobra.Command) bool { return cmd.Hidden }) {
		cmd.LocalFlags().VisitAll(add(cmd.Name()))
	}
	var rows []string
	for _, d := range order {
		rows = append(rows, row(strings.Join(commands[d], ", "), "`"+d.name+"`", d.meaning))
	}
	return table([]string{"Command", "Flag", "Meaning"}, rows...)
}

// jsonTable has one row for objects that have the same keys.
func jsonTable(t *testing.T) string {
	keys := map[string][]string{}
	for _, line := range currentAPI(t) {
		path, isKey := strings.CutPrefix(line, "json ")
		path, _, _ = strings.Cut(path, " ")
		if dot := strings.LastIndex(path, "."); isKey && !strings.HasSuffix(path[:dot], ".unknown") {
			keys[path[:dot]] = append(keys[path[:dot]], path[dot+1:])
		}
	}
	var order []string
	objects := map[string][]string{}
	for _, object := range slices.Sorted(maps.Keys(keys)) {
		list := "`" + strings.Join(slices.Compact(keys[object]), "`, `") + "`"
		if objects[list] == nil {
			order = append(order, list)
		}
		objects[list] = append(objects[list], object)
	}
	var rows []string
	for _, list := range order {
		rows = append(rows, row("`"+strings.Join(objects[list], "`, `")+"`", list))
	}
	return table([]string{"Object", "Keys"}, rows...)
}

func metricsTable() string {
	var rows []string
	family := regexp.MustCompile(`# HELP pgtempest_(\w+) (.*)\n# TYPE.*\n(.*)`)
	for _, match := range family.FindAllStringSubmatch(string(metrics.Text(fullReading())), -1) {
		var labels []string
		for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(match[3], -1) {
			labels = append(labels, label[1])
		}
		name := match[1]
		if labels != nil {
			name += "{" + strings.Join(labels, ",") + "}"
		}
		rows = append(rows, row("`"+name+"`", match[2]))
	}
	return table([]string{"Metric", "Meaning"}, rows...)
}

func findingsTable(t *testing.T) string {
	var rows []string
	for _, id := range diagnose.IDs() {
		if diagnose.Meaning(id) == "" {
			t.Errorf("the rule %s does not say what it is about", id)
		}
		rows = append(rows, row("`"+id+"`", diagnose.Meaning(id)))
	}
	return table([]string{"Id", "What is wrong"}, rows...)
}

// commandLine is a command at the start of a line of a code block, or between backticks.
var commandLine = regexp.MustCompile("(?m)(?:^ *|^\\$ |`)(?:sudo )?(pgtempest [^`|#\n]*)")

func TestTheManualsCommandLinesParse(t *testing.T) {
	lines := 0
	for path, text := range manualPages(t) {
		for _, match := range commandLine.FindAllStringSubmatch(text, -1) {
			lines++
			if _, err := parseLine(match[1]); err != nil {
				t.Errorf("%s: %s: %v", path, match[1], err)
			}
		}
	}
	if lines < 40 {
		t.Errorf("only %d command lines were found", lines)
	}
}

// parseLine has the shell split a line into words, and gives them to the parser of flags.
func parseLine(line string) (*cobra.Command, error) {
	words, err := exec.Command("bash", "-c", `pgtempest() { printf '%s\0' "$@"; }; `+line).Output()
	if err != nil {
		return nil, err
	}
	cmd, args, err := newRootCommand().Find(strings.FieldsFunc(string(words), func(r rune) bool { return r == 0 }))
	if err == nil {
		err = cmd.ParseFlags(args)
	}
	if err == nil {
		err = cmd.ValidateArgs(cmd.Flags().Args())
	}
	if err == nil && !cmd.HasParent() && cmd.Flags().NArg() > 0 {
		err = fmt.Errorf("there is no command %s", cmd.Flags().Arg(0))
	}
	return cmd, err
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manualPages(t)
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			heading := regexp.MustCompile(`(?im)^#+ ` + strings.ReplaceAll(regexp.QuoteMeta(link[2]), "-", `\W+`) + `$`)
			if _, err := os.Stat(target); err != nil || link[2] != "" && !heading.MatchString(pages[target]) {
				t.Errorf("%s: the link %s is broken", path, link[0])
			}
		}
	}
}
