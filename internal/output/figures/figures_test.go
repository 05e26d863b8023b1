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
			if last := All[i-1]; last.Metric != f.Metric || last.Label.Name != f.Label.Name || last.Label == f.Label {
				t.Errorf("the figures of metric %s must stand together, and differ in one label", f.Metric)
			}
		}
		keys[f.Key], metrics[f.Metric] = true, true
	}
}

func TestAFigureIsUnknownWhileItsSectionIs(t *testing.T) {
	for _, f := range All {
		var s pgstat.Snapshot
		never := f.Of(&s)
		section := reflect.ValueOf(&s).Elem().FieldByName(f.Section.Field)
		section.FieldByName("At").Set(reflect.ValueOf(time.Now()))
		if !f.Section.Of(&s).Known() {
			t.Errorf("section %s is not the field %s", f.Section.Name, f.Section.Field)
		}
		section.FieldByName("Problem").SetString("gone")
		if stale := f.Of(&s); !math.IsNaN(never) || !math.IsNaN(stale) {
			t.Errorf("%+v is %v before it is read, and %v when it is stale", f, never, stale)
		}
	}
}
