// Package zabbix makes the Zabbix template from the Prometheus rules. make test-zabbix tries it in a real Zabbix.
package zabbix

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
	"go.yaml.in/yaml/v3"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

var update = flag.Bool("update", false, "write the template again")

const (
	templateFile = "../../packaging/zabbix/template.yaml"
	templateName = "pgtempest"
	pageKey      = `web.page.get["{$PGTEMPEST.URL}"]`
)

// A series is what one item reads. Its selector is spelled as in the rules.
type series struct {
	selector, key, name, units string
	// absentIsZero is for a series that is served only while something is wrong. Any other is unknown when it is absent.
	absentIsZero bool
}

// A scope has its items once for each value of a label, or just once if it has no label.
type scope struct {
	name, key, label string
	series           []series
}

var scopes = []scope{
	{series: []series{
		{"pgtempest_up", "up", "Server answers", "", false},
		{`pgtempest_section_known{section="ram_disks"}`, "ram_disks_known", "RAM disks can be read", "", false},
		{"pgtempest_history_recording", "history_recording", "History is recorded", "", false},
		{"pgtempest_memory_available_bytes", "memory_available", "Available memory", "B", false},
		{`pgtempest_temp_table_files{place="ram"}`, "files_in_ram", "Temp-table files in RAM", "", false},
		{`pgtempest_temp_table_files{place="disk"}`, "files_on_disk", "Temp-table files on disk", "", false},
		{"pgtempest_largest_holder_bytes", "largest_holder", "Temp tables of the largest session", "B", false},
		{"pgtempest_spill_bytes", "spill_size", "Spill files now", "B", false},
		{"pgtempest_spill_bytes_per_second", "spill_rate", "Spills", "Bps", false},
		{"pgtempest_oldest_snapshot_transactions", "oldest_snapshot", "Transactions that vacuum is held back by", "", false},
	}},
	{"Database", "database", "database", []series{
		{"pgtempest_database_busy_sessions", "busy_sessions", "server time", "!sessions", false},
		{"pgtempest_database_cpu_cores", "cpu", "CPU", "!cores", false},
		{"pgtempest_database_spill_bytes_per_second", "spill_rate", "spills", "Bps", false},
		{"pgtempest_database_churn_relations_per_second", "churn", "temp relations created or truncated", "!/s", false},
		{`pgtempest_database_temp_table_bytes{place="ram"}`, "bytes_in_ram", "temp tables in RAM", "B", false},
		{`pgtempest_database_temp_table_bytes{place="disk"}`, "bytes_on_disk", "temp tables on disk", "B", false},
		{"pgtempest_database_catalog_bytes", "catalog_size", "size of the catalogs", "B", false},
		{"pgtempest_database_catalog_locked", "catalog_locked", "a catalog is seen locked", "", true},
	}},
	{"RAM disk", "ram_disk", "path", []series{
		{"pgtempest_ram_disk_used_bytes", "used", "used", "B", false},
		{"pgtempest_ram_disk_size_bytes", "size", "size now", "B", false},
		{"pgtempest_ram_disk_set_size_bytes", "set_size", "set size", "B", false},
		{"pgtempest_ram_disk_limit_bytes", "limit", "largest size", "B", false},
		{"pgtempest_ram_disk_used_inodes", "used_inodes", "used inodes", "", false},
		{"pgtempest_ram_disk_limit_inodes", "limit_inodes", "most inodes", "", false},
	}},
	{"Finding", "finding", "id", []series{
		{`pgtempest_finding{severity="critical"}`, "critical", "critical", "", true},
		{`pgtempest_finding{severity="warning", id!="ram-disk-filling"}`, "warning", "warning", "", true},
	}},
}

// These are the parts of Zabbix 6.0's export format.
type (
	export struct {
		Version   string
		Groups    []group
		Templates []template
		Triggers  []trigger
	}
	group struct {
		UUID string `yaml:",omitempty"`
		Name string
	}
	template struct {
		UUID, Template, Name, Description string
		Groups                            []group
		Macros                            []macro
		Items                             []item
		Rules                             []item `yaml:"discovery_rules"`
	}
	macro struct{ Macro, Value, Description string }
	// An item is also a discovery rule, or a prototype in one.
	item struct {
		UUID, Name, Key, Type, Delay     string
		History, Trends, Units, Lifetime string    `yaml:",omitempty"`
		ValueType                        string    `yaml:"value_type,omitempty"`
		Master                           master    `yaml:"master_item,omitempty,flow"`
		Steps                            []step    `yaml:"preprocessing"`
		Tags                             []tag     `yaml:",omitempty,flow"`
		Items                            []item    `yaml:"item_prototypes,omitempty"`
		Triggers                         []trigger `yaml:"trigger_prototypes,omitempty"`
	}
	master struct{ Key string }
	step   struct {
		Type       string
		Parameters []string `yaml:",flow"`
		OnError    string   `yaml:"error_handler,omitempty"`
		Instead    string   `yaml:"error_handler_params,omitempty"`
	}
	tag     struct{ Tag, Value string }
	trigger struct {
		UUID, Name, Expression, Priority, Description string
		Tags                                          []tag `yaml:",flow"`
	}
)

// uuid is the same in every release, so that a new import updates the old one. Zabbix takes only version 4.
func uuid(name string) string {
	sum := sha256.Sum256([]byte(templateName + " " + name))
	sum[6], sum[8] = sum[6]&0x0f|0x40, sum[8]&0x3f|0x80
	return fmt.Sprintf("%x", sum[:16])
}

func (s scope) macro() string { return "{#" + strings.ToUpper(s.label) + "}" }

func (s scope) keyOf(one series) string {
	if s.label == "" {
		return "pgtempest." + one.key
	}
	return fmt.Sprintf("pgtempest.%s.%s[%q]", s.key, one.key, s.macro())
}

func dependent(name, key string, steps ...step) item {
	return item{UUID: uuid(key), Name: name, Key: key, Type: "DEPENDENT", Delay: "0", Master: master{pageKey}, Steps: steps}
}

func (s scope) items() (items []item) {
	for _, one := range s.series {
		name, selector, tags := one.name, one.selector, []tag{{"component", "pgtempest"}}
		if s.label != "" {
			owner := strings.Replace(s.macro(), "PATH", "DATABASE", 1) // people know a RAM disk by its database
			name, tags = fmt.Sprintf("%s %s: %s", s.name, owner, name), append(tags, tag{s.key, owner})
			metric, labels, _ := strings.Cut(strings.TrimSuffix(selector, "}"), "{")
			selector = fmt.Sprintf("%s{%s}", metric, strings.TrimSuffix(fmt.Sprintf("%s=%q, %s", s.label, s.macro(), labels), ", "))
		}
		read := step{Type: "PROMETHEUS_PATTERN", Parameters: []string{selector, "value", ""}, OnError: "DISCARD_VALUE"}
		if one.absentIsZero {
			read.OnError, read.Instead = "CUSTOM_VALUE", "0"
		}
		made := dependent(name, s.keyOf(one), read)
		made.ValueType, made.History, made.Units, made.Tags = "FLOAT", "7d", one.units, tags
		items = append(items, made)
	}
	return items
}

// discover leaves the values out and sorts, so that Zabbix works only when the list changes.
const discover = `var found = {};
JSON.parse(value).forEach(function (series) { found['=' + series.labels.%s] = series.labels; });
return JSON.stringify(Object.keys(found).sort().map(function (key) {
  return {'{#DATABASE}': found[key].database, '{#PATH}': found[key].path, '{#ID}': found[key].id};
}));`

func (s scope) rule(triggers []trigger) item {
	var metrics []string
	for _, one := range s.series {
		metric, _, _ := strings.Cut(one.selector, "{")
		metrics = append(metrics, metric)
	}
	anyOfThem := fmt.Sprintf(`{__name__=~"^(%s)$"}`, strings.Join(slices.Compact(metrics), "|"))
	rule := dependent(s.name+"s", "pgtempest."+s.key+".discovery",
		step{Type: "PROMETHEUS_TO_JSON", Parameters: []string{anyOfThem}},
		step{Type: "JAVASCRIPT", Parameters: []string{fmt.Sprintf(discover, s.label)}},
		step{Type: "DISCARD_UNCHANGED_HEARTBEAT", Parameters: []string{"1h"}})
	rule.Lifetime, rule.Items, rule.Triggers = "30d", s.items(), triggers
	return rule
}

func makeTemplate(t *testing.T) export {
	triggers, thresholds := translateRules(t)
	page := item{
		UUID: uuid(pageKey), Name: "Metrics page", Key: pageKey, Type: "ZABBIX_PASSIVE", Delay: "{$PGTEMPEST.INTERVAL}",
		ValueType: "TEXT", History: "0", Trends: "0", Tags: []tag{{"component", "pgtempest"}},
		Steps: []step{{Type: "REGEX", Parameters: []string{`(?s)# HELP pgtempest_up .*`, `\0`}}}, // drops the HTTP headers
	}
	made := template{
		UUID: uuid("template"), Template: templateName, Name: "pgtempest by Zabbix agent", Groups: []group{{Name: "Templates/Databases"}},
		Description: "Temp tables, RAM disks and spills of PostgreSQL. On the host, run: sudo pgtempest watch --enable --listen 9792",
		Macros: append([]macro{
			{"{$PGTEMPEST.URL}", "http://127.0.0.1:9792/metrics", "Where the agent finds pgtempest watch."},
			{"{$PGTEMPEST.INTERVAL}", "15s", "How often it asks. Keep it under 30s, the shortest period of a trigger."},
		}, thresholds...),
		Items: append([]item{page}, scopes[0].items()...),
	}
	for _, s := range scopes[1:] {
		made.Rules = append(made.Rules, s.rule(triggers[s.key]))
	}
	stockGroup := group{"748ad4d098d447d492bb935c907f652f", "Templates/Databases"}
	return export{Version: "6.0", Groups: []group{stockGroup}, Templates: []template{made}, Triggers: triggers[""]}
}

func TestTheTemplateMatchesThePrometheusRules(t *testing.T) {
	want := bytes.NewBufferString("# For Zabbix 6.0. Made from the Prometheus rules by go test ./test/zabbix -update: do not edit.\n")
	encoder := yaml.NewEncoder(want)
	encoder.SetIndent(2)
	pgtest.Must(t, encoder.Encode(map[string]export{"zabbix_export": makeTemplate(t)}))
	if *update {
		pgtest.Must(t, os.WriteFile(templateFile, want.Bytes(), 0o644))
	}
	got, err := os.ReadFile(templateFile)
	pgtest.Must(t, err)
	if changes := udiff.Unified("shipped", "from the rules", string(got), want.String()); changes != "" {
		t.Errorf("the template is stale: run go test ./test/zabbix -update\n%s", changes)
	}
}
