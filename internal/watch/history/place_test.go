package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// placeOf is that of a server whose identity is unknown if dataDir is empty.
func placeOf(stateDir, host string, port uint16, dataDir, database string) Place {
	s := subject{host: host, port: port, database: database}
	if dataDir != "" {
		s.Identity, s.local = postmaster.Identity{DataDir: dataDir, SystemID: 7}, shortHost(host) == anyLocalHost
	}
	return Place{filepath.Join(stateDir, parentName), s}
}

func recordIn(t *testing.T, place Place, from, to int) (dir string) {
	t.Helper()
	r := place.Record(Options{})
	for sample := range quietly(from, to) {
		r.Add(sample)
	}
	r.Close()
	_, err := r.Status()
	pgtest.Must(t, err)
	return place.Dir()
}

func TestHistoryIsKeptByTheServersIdentity(t *testing.T) {
	for _, c := range []struct {
		name         string
		before, then Place
		anotherID    bool
		same         bool
	}{
		{"a new port", placeOf("", "/run", 5432, "/a", ""), placeOf("", "/run", 5433, "/a", ""), false, true},
		{"another way in", placeOf("", "/run", 5432, "/a", ""), placeOf("", "localhost", 5432, "/a", ""), false, true},
		{"no longer seen", placeOf("", "/run", 5432, "/a", ""), placeOf("", "/run", 5432, "", ""), false, true},
		{"seen at last", placeOf("", "pg-1", 5432, "", ""), placeOf("", "pg-1", 5432, "/a", ""), false, true},
		{"a path that is not UTF-8", placeOf("", "/run", 5432, "/\xff\n", ""), placeOf("", "/run", 5433, "/\xff\n", ""), false, true},
		{"one port, two sockets", placeOf("", "/run", 5432, "/a", ""), placeOf("", "/tmp", 5432, "/b", ""), false, false},
		{"two sockets, neither seen", placeOf("", "/run", 5432, "", ""), placeOf("", "/tmp", 5432, "", ""), false, false},
		{"a cluster made anew", placeOf("", "/run", 5432, "/a", ""), placeOf("", "/run", 5432, "/a", ""), true, false},
		{"a standby elsewhere", placeOf("", "pg-1", 5432, "/a", ""), placeOf("", "pg-2", 5432, "/a", ""), false, false},
		{"another server at a remote address", placeOf("", "pg-1", 5432, "/a", ""), placeOf("", "pg-1", 5432, "/a", ""), true, false},
		{"one name for two things", placeOf("", "pg", 1, "", "5432"), placeOf("", "pg-1", 5432, "", ""), false, false},
	} {
		c.before.parent = t.TempDir() + "/history"
		c.then.parent = c.before.parent
		if c.anotherID {
			c.then.SystemID++
		}
		first, second := recordIn(t, c.before, 0, 2), recordIn(t, c.then, 2, 4)
		if (first == second) != c.same || c.before.Dir() != first {
			t.Errorf("%s: the directories are %s, %s, and then %s", c.name, first, second, c.before.Dir())
		}
	}
}

func olderStateDir(t *testing.T) string {
	stateDir := t.TempDir()
	pgtest.Must(t, os.CopyFS(stateDir+"/history", os.DirFS("testdata/format1-cluster")))
	return stateDir
}

func TestAnOlderRecordingIsCarriedOnByOneServer(t *testing.T) {
	stateDir := olderStateDir(t)
	ours := recordIn(t, placeOf(stateDir, "/run", 5477, "/a", ""), 0, 2)
	theirs := recordIn(t, placeOf(stateDir, "/tmp", 5477, "/b", ""), 0, 2)
	if ours != stateDir+"/history/local-5477" || len(segmentFiles(ours)) != 2 || len(open(t, ours).Proof().Old) != 2 {
		t.Errorf("%s has %v", ours, segmentFiles(ours))
	}
	if len(segmentFiles(theirs)) != 1 || len(open(t, theirs).Proof().Old) != 0 {
		t.Errorf("%s has %v, or the other's proof", theirs, segmentFiles(theirs))
	}
}

func TestChoosingARecording(t *testing.T) {
	stateDir := olderStateDir(t)
	older := func(n int) Sample {
		s := quiet(n)
		s.Snapshot.Address, s.Snapshot.Only = "pg-1:5432", ""
		return s
	}
	pgtest.Must(t, write(stateDir+"/history/pg-1-5432", 0, each(0, 2, older)))
	recordIn(t, placeOf(stateDir, "/run/a", 5432, "/a", ""), 0, 2)
	latest := filepath.Base(recordIn(t, placeOf(stateDir, "/run/b", 5432, "/b", ""), 0, 2))
	soon := time.Now().Add(time.Second)
	pgtest.Must(t, os.Chtimes(segmentFiles(stateDir + "/history/" + latest)[0], soon, soon))
	for named, want := range map[string]string{
		"host=pg-1":                      "pg-1-5432",
		"host=pg-1 dbname=erp":           "pg-1-5432",
		"host=/run/a":                    "local-5432",
		"host=/run/b":                    latest,
		"port=5477":                      "local-5477",
		"host=/tmp port=5477 dbname=erp": "local-5477-erp",
		"port=5477 dbname=crm":           "local-5477",
		"port=5432":                      latest + ", in doubt",
		"":                               latest + ", in doubt",
		"host=pg-2":                      "none",
		"port=1":                         "none",
	} {
		config, err := connect.Parse(named)
		pgtest.Must(t, err)
		chosen, err := Choose(stateDir, config)
		got := filepath.Base(chosen.Dir)
		if errors.Is(err, ErrNoMatch) {
			got = "none"
		} else if chosen.Doubt != "" {
			got += ", in doubt"
		}
		if got != want {
			t.Errorf("%q gives %s (%s%v), want %s", named, got, chosen.Doubt, err, want)
		}
	}
}

func TestRecordingsArePrivateAndCanBeCopied(t *testing.T) {
	stateDir := t.TempDir()
	var dir string
	for _, database := range []string{"erp", strings.Repeat("é", 63), "../../Склад y"} {
		dir = recordIn(t, placeOf(stateDir, "/run", 5432, "/a", database), 0, 2)
	}
	pgtest.Must(t, filepath.Walk(stateDir+"/history", func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
	for path, want := range map[string]int{stateDir: 3, stateDir + "/history": 3, dir: 1, stateDir + "/none": 0} {
		if got, err := List(path); err != nil || len(got) != want {
			t.Errorf("List(%s) = %v, %v", path, got, err)
		}
	}
	copied := t.TempDir()
	pgtest.Must(t, os.CopyFS(copied, os.DirFS(dir)))
	if chosen, err := Choose(copied, connect.Config{}); chosen.String() != "local:5432, database ../../Склад y, in /a" {
		t.Errorf("the copy is of %s, %v", chosen, err)
	}
	if _, err := Open(stateDir + "/none"); !errors.Is(err, ErrEmpty) {
		t.Errorf("opening nothing: %v", err)
	}
}
