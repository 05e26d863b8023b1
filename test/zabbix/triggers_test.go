package zabbix

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// An alert is a Prometheus rule.
type alert struct {
	Alert, Expr, For string
	Labels           struct{ Severity string }
	Annotations      struct{ Summary, Description string }
}

var (
	priorities = map[string]string{"info": "INFO", "warning": "WARNING", "critical": "HIGH"}
	wording    = strings.NewReplacer("{{ $labels.instance }}", "{HOST.NAME}", "{{ $labels.database }}", "{#DATABASE}",
		"{{ $labels.id }}", "{#ID}", "{{ $value | humanizePercentage }}", "most")
)

// translateRules returns a trigger for each rule, by the key of its scope, and the macros that hold their thresholds.
func translateRules(t *testing.T) (triggers map[string][]trigger, thresholds []macro) {
	text, err := os.ReadFile("../../packaging/prometheus/alerts.yml")
	pgtest.Must(t, err)
	var rules struct{ Groups []struct{ Rules []alert } }
	pgtest.Must(t, yaml.Unmarshal(text, &rules))
	triggers = map[string][]trigger{}
	for _, group := range rules.Groups {
		for _, a := range group.Rules {
			tr := translation{t: t, alert: a}
			made := trigger{
				UUID: uuid(a.Alert), Name: wording.Replace(a.Annotations.Summary), Expression: tr.expression(),
				Priority: priorities[a.Labels.Severity], Description: a.Annotations.Description, Tags: []tag{{"alert", a.Alert}},
			}
			if made.Priority == "" || strings.Contains(made.Name+made.Description, "{{") {
				t.Errorf("%s has a severity or a placeholder that is not translated", a.Alert)
			}
			triggers[tr.scope] = append(triggers[tr.scope], made)
			thresholds = append(thresholds, tr.thresholds...)
		}
	}
	return triggers, thresholds
}

// A translation knows only as much PromQL as the rules use, and fails on the rest.
type translation struct {
	t *testing.T
	alert
	scope      string
	first      string // the first item that the expression names
	thresholds []macro
}

var (
	word  = regexp.MustCompile(`[A-Z][a-z]+`)
	joint = regexp.MustCompile(` (and|or) (?:ignoring \(\w+\) )?`)
	term  = regexp.MustCompile(`^(\w+(?:\{.*\})?)(?: == ([01])|(?: / (\w+))? > (?:([\d.]+)|([\d.]+ \* )?(\w+)))?$`)
)

func (tr *translation) expression() string {
	if tr.Expr == `up{job="pgtempest"} == 0` {
		return fmt.Sprintf("nodata(%s,%s)=1", tr.item("pgtempest_up"), tr.For)
	}
	joints := joint.FindAllStringSubmatch(tr.Expr, -1)
	var condition string
	for i, text := range joint.Split(tr.Expr, -1) {
		if i > 0 {
			condition += " " + joints[i-1][1] + " "
		}
		condition += tr.term(text)
	}
	if strings.Contains(condition, " or ") {
		condition = "(" + condition + ")"
	}
	if tr.For != "" { // or the first value of a new item would pass for the whole period
		condition += fmt.Sprintf(" and count(%s,1h:now-%s)>0", tr.first, tr.For)
	}
	// Zabbix keeps the last value for ever, so a problem would outlive a RAM disk that was removed.
	return condition + fmt.Sprintf(" and nodata(%s,5m)=0", tr.first)
}

// term is true if even the least favourable values of the period make it so.
func (tr *translation) term(text string) string {
	parts := term.FindStringSubmatch(text)
	if parts == nil {
		tr.t.Fatalf("%s: cannot translate %q", tr.Alert, text)
	}
	left, equals, divisor, threshold, factor, right := parts[1], parts[2], parts[3], parts[4], parts[5], parts[6]
	switch {
	case equals == "0":
		return tr.over("max", left) + "=0"
	case threshold+right == "":
		return tr.over("min", left) + "=1"
	}
	value := tr.over("min", left)
	if divisor != "" {
		value += "/" + tr.over("max", divisor)
	}
	if right != "" {
		return value + ">" + strings.ReplaceAll(factor, " ", "") + tr.over("max", right)
	}
	words := word.ReplaceAllString(strings.TrimPrefix(tr.Alert, "Pgtempest"), "_$0")
	name := "{$PGTEMPEST." + strings.ToUpper(strings.TrimPrefix(words, "_")) + "}"
	tr.thresholds = append(tr.thresholds, macro{name, threshold, "The threshold in: " + text})
	return value + ">" + name
}

func (tr *translation) over(function, selector string) string {
	if tr.For == "" {
		return "last(" + tr.item(selector) + ")"
	}
	return fmt.Sprintf("%s(%s,%s)", function, tr.item(selector), tr.For)
}

func (tr *translation) item(selector string) string {
	for _, s := range scopes {
		if i := slices.IndexFunc(s.series, func(one series) bool { return one.selector == selector }); i >= 0 {
			path := "/" + templateName + "/" + s.keyOf(s.series[i])
			tr.scope, tr.first = s.key, cmp.Or(tr.first, path)
			return path
		}
	}
	tr.t.Fatalf("%s: no item reads %s: add it to scopes", tr.Alert, selector)
	return ""
}
