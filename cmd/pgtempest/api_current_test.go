package main

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/bench"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/doctor"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/output/report"
	"github.com/pgtempest/pgtempest/internal/output/status"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/pgstat"
)

// currentAPI lists, one to a line, the commands and flags, the
// exit codes, the findings' ids, the keys of every JSON document, and the metrics.
func currentAPI(t *testing.T) []string {
	reading := fullReading()
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	lines := slices.Concat(
		commandsAndFlags(root),
		metricSeries(metrics.Text(reading)),
		[]string{fmt.Sprint("exit failed ", exitFailed), fmt.Sprint("exit usage ", exitUsage), fmt.Sprint("exit refused ", exitRefused)},
		// A new JSON document needs a line here.
		jsonKeys(t, "status", status.Document(reading.Snapshot)),
		jsonKeys(t, "status",
			status.SessionDocument(reading.Snapshot, pgstat.Reading[[]pgstat.TempTable]{Value: filled[[]pgstat.TempTable](), At: time.Now()})),
		jsonKeys(t, "status", status.SessionDocument(pgstat.Snapshot{}, pgstat.Reading[[]pgstat.TempTable]{})), // for the keys of "unknown"
		jsonKeys(t, "doctor", doctor.Document(reading.Snapshot, reading.Findings)),
		jsonKeys(t, "report", filled[report.JSON]()),
		jsonKeys(t, "failure", filled[failureJSON]()),
		jsonKeys(t, "plan", filled[planOutcome]()),
		jsonKeys(t, "profile",
			profile.Document(cpuprofile.Profile{Functions: filled[[]cpuprofile.Part](), Statements: filled[[]cpuprofile.Part]()})),
		jsonKeys(t, "profile", profile.Document(filled[cpuprofile.Profile]())), // with unknown shares
		jsonKeys(t, "bench", filled[bench.Report]()),
	)
	for _, id := range diagnose.IDs() {
		lines = append(lines, "finding "+id)
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// fullReading has every figure that an output can show.
func fullReading() metrics.Reading {
	reading := filled[metrics.Reading]()
	reading.Snapshot.Only = ""                           // so that all databases have metrics
	reading.Snapshot.Sessions.Value[0].WaitType = "Lock" // so that it has blockers
	return reading
}

func commandsAndFlags(cmd *cobra.Command) []string {
	lines := []string{"command " + cmd.CommandPath()}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		name := "flag " + cmd.CommandPath() + " --" + flag.Name
		lines = append(lines, name+" "+flag.Value.Type())
		if flag.Shorthand != "" {
			lines = append(lines, name+" is also -"+flag.Shorthand)
		}
	})
	for _, sub := range cmd.Commands() {
		lines = append(lines, commandsAndFlags(sub)...)
	}
	return lines
}

// metricSeries lists each metric's type, and each series with its labels but without its value.
func metricSeries(page []byte) (lines []string) {
	for line := range strings.Lines(string(page)) {
		if nameAndType, ok := strings.CutPrefix(line, "# TYPE "); ok {
			lines = append(lines, "metric "+strings.TrimSpace(nameAndType))
		} else if series, _, labelled := strings.Cut(line, "} "); labelled && line[0] != '#' {
			lines = append(lines, "metric "+series+"}")
		} else if line[0] != '#' {
			lines = append(lines, "metric "+strings.Fields(line)[0]+"{}")
		}
	}
	return lines
}

// jsonKeys lists the path and the type of every value in a document.
func jsonKeys[T any](t *testing.T, name string, document T) (lines []string) {
	encoded, err := json.Marshal(document)
	pgtest.Must(t, err)
	var decoded any
	pgtest.Must(t, json.Unmarshal(encoded, &decoded))
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case nil:
		case map[string]any:
			for key, member := range value {
				walk(path+"."+key, member)
			}
		case []any:
			for _, element := range value {
				walk(path+"[]", element)
			}
		default:
			lines = append(lines, fmt.Sprintf("json %s %T", path, value))
		}
	}
	walk(name, decoded)
	return lines
}

// filled returns a value with every field set and nothing unknown, so that no output leaves anything out.
func filled[T any]() (value T) {
	fill(reflect.ValueOf(&value).Elem())
	return value
}

func fill(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1, 0)))
	case v.Type() == reflect.TypeFor[advice.Action]():
		v.Set(reflect.ValueOf(advice.Text("x")))
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Name != "Missing" {
				fill(value)
			}
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case kind == reflect.Map:
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key)
		fill(element)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, element)
	case kind == reflect.String:
		v.SetString("x")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}
