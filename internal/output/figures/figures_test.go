package figures

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

func TestTheTableIsWellFormed(t *testing.T) {
	keys, metrics := map[string]bool{}, map[string]bool{}
	for i, f := range All {
		if f.Key != "" && (keys[f.Key] || strings.Count(f.Key, ".") != 1) {
			t.Errorf("key %q is not a new object.key", f.Key)
		}
		if f.Text != "" && (f.Format == nil || strings.Count(f.Text, "%s") != 1) {
			t.Errorf("text %q needs one %%s and a Format", f.Text)
		}
		if f.Metric != "" && !metrics[f.Metric] && f.Help == "" {
			t.Errorf("metric %s has no help", f.Metric)
		}
		if f.Metric != "" && metrics[f.Metric] {
			last := All[i-1]
			if last.Metric != f.Metric || last.Label.Name != f.Label.Name || last.Label == f.Label {
				t.Errorf("the figures of metric %s must stand together, and differ in one label", f.Metric)
			}
		}
		keys[f.Key], metrics[f.Metric] = true, true
	}
}

// setEach sets one field of each reading in a struct.
func setEach(readings reflect.Value, field string, value reflect.Value) {
	for _, reading := range readings.Fields() {
		if strings.HasPrefix(reading.Type().Name(), "Reading[") {
			reading.FieldByName(field).Set(value)
		}
	}
}

func TestAFigureIsUnknownWhileItsSectionIs(t *testing.T) {
	s := pgstat.Snapshot{Databases: pgstat.Reading[[]pgstat.Database]{Value: make([]pgstat.Database, 1)}}
	set := func(field string, value reflect.Value) {
		setEach(reflect.ValueOf(&s).Elem(), field, value)
		setEach(reflect.ValueOf(&s.Cluster).Elem(), field, value)
		setEach(reflect.ValueOf(s.Focused()).Elem(), field, value)
	}
	wantUnknown := func(when string) {
		for _, f := range All {
			if !math.IsNaN(f.Of(&s)) {
				t.Errorf("%+v is %v %s", f, f.Of(&s), when)
			}
		}
	}
	wantUnknown("before it is read")
	set("At", reflect.ValueOf(time.Now()))
	for _, section := range Sections {
		if !section.Of(&s).Known() {
			t.Errorf("section %s is not known once it is read", section.Name)
		}
	}
	set("Missing", reflect.ValueOf(&pgstat.Reason{Text: "gone"}))
	wantUnknown("when it is stale")
}
