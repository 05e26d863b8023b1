package history

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/doctor"
	"github.com/pgtempest/pgtempest/internal/output/status"
)

// The first was written by release ca88f1f. The others were recorded by release 4ddbbe6 from a real server:
// all of its three databases, and erp alone. In testdata/as-released is what 4ddbbe6 read from each sample of them.
var fixtures = []string{"format1", "format1-cluster/local-5477", "format1-cluster/local-5477-erp"}

func asReleased(t *testing.T, fixture string) (samples []struct{ Stored, Status, Findings json.RawMessage }) {
	file, err := os.Open("testdata/as-released/" + filepath.Base(fixture) + ".json.gz")
	pgtest.Must(t, err)
	defer file.Close()
	content, err := gzip.NewReader(file)
	pgtest.Must(t, err)
	pgtest.Must(t, json.NewDecoder(content).Decode(&samples))
	return samples
}

// leaves returns the values in the JSON of v that are not empty, by their paths. Times are in UTC.
func leaves(t *testing.T, v any) map[string]any {
	content, err := json.Marshal(v)
	pgtest.Must(t, err)
	var tree any
	pgtest.Must(t, json.Unmarshal(content, &tree))
	found := map[string]any{}
	var walk func(path string, node any)
	walk = func(path string, node any) {
		switch node := node.(type) {
		case map[string]any:
			for key, child := range node {
				if key == "Wait" { // JSON lifts the fields of what the release embedded
					walk(path, child)
				} else {
					walk(path+"."+key, child)
				}
			}
		case []any:
			for i, child := range node {
				walk(fmt.Sprint(path, ".", i), child)
			}
		case string:
			if at, err := time.Parse(time.RFC3339, node); err == nil && !at.IsZero() {
				found[path] = at.UTC()
			} else if err != nil && node != "" {
				found[path] = node
			}
		case float64, bool:
			if !reflect.ValueOf(node).IsZero() {
				found[path] = node
			}
		}
	}
	walk("", tree)
	return found
}

// mustHold checks that got has every value of want. It may have more.
func mustHold(t *testing.T, what string, got, want any) {
	t.Helper()
	values, failed := leaves(t, got), false
	for path, value := range leaves(t, want) {
		if values[path] != value {
			t.Errorf("%s%s is %v, want %v", what, path, values[path], value)
			failed = true
		}
	}
	if failed {
		t.FailNow()
	}
}

func TestEveryFieldOfTheFixturesIsRead(t *testing.T) {
	for _, fixture := range fixtures {
		t.Run(fixture, func(t *testing.T) {
			want, stored := asReleased(t, fixture), slices.Collect(open(t, "testdata/"+fixture).samples(0))
			if len(stored) != len(want) {
				t.Fatalf("read %d samples of %d", len(stored), len(want))
			}
			for i, s := range stored {
				loaded := loadSample(&s)
				s.Snapshot.Databases.Value = slices.Clone(s.Snapshot.Databases.Value)
				for d := range s.Snapshot.Databases.Value {
					s.Snapshot.Databases.Value[d].stamp(s.Snapshot.Databases.At)
				}
				mustHold(t, fmt.Sprint("sample ", i), s, want[i].Stored)
				mustHold(t, fmt.Sprint("status ", i), status.Document(loaded.Snapshot), want[i].Status)
				mustHold(t, fmt.Sprint("findings ", i), doctor.Document(loaded.Snapshot, loaded.Findings).Findings, want[i].Findings)
				mustHold(t, fmt.Sprint("converted sample ", i), storeSample(loaded, true), stored[i])
			}
		})
	}
}

func TestEveryFieldOfTheProofsIsRead(t *testing.T) {
	for _, dir := range []string{"testdata/proof1", "testdata/format1-cluster/local-5477"} {
		content, err := os.ReadFile(dir + "/proof.json")
		pgtest.Must(t, err)
		mustHold(t, dir, storeLedger(proofOf(dir, subject{})), json.RawMessage(content))
	}
}

// fill gives every field beneath v a value. Each string is the name of its field.
func fill(v reflect.Value, name string) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1, 0)))
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			fill(value, field.Name)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), name)
	case v.Kind() == reflect.String:
		v.SetString("<" + name + ">")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(2).Convert(v.Type()))
	}
}

func TestEveryFieldOfTheSchemaIsConvertedBothWays(t *testing.T) {
	var full sample
	fill(reflect.ValueOf(&full).Elem(), "")
	s := &full.Snapshot
	s.CatalogLock = `pid 7 holds an exclusive lock on pg_class in database "Склад"`
	focus := &s.Databases.Value[0]
	focus.Name, focus.CatalogLock, focus.Churn, focus.Platform = s.Database, s.CatalogLock, s.Churn, "1c"
	mustHold(t, "sample", storeSample(loadSample(&full), true), full)
}

func TestNoStatementIsStoredByDefault(t *testing.T) {
	dir := t.TempDir()
	pgtest.Must(t, write(dir, 0, each(0, 1, busy)))
	stream, err := intactStream(segmentFiles(dir)[0])
	pgtest.Must(t, err)
	content, _ := io.ReadAll(flate.NewReader(bytes.NewReader(stream))) // the stream has no end mark
	if !bytes.Contains(content, []byte("TRUNCATE")) || bytes.Contains(content, []byte("secret")) {
		t.Errorf("the file holds %q", content)
	}
}
