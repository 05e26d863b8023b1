package connect

import (
	"slices"
	"testing"
)

func TestSplitListFoldsAsTheServerDoes(t *testing.T) {
	got, want := SplitList(`Fast, "Odd, ""one""",ВРЕМЯ,""`), []string{"fast", `Odd, "one"`, "ВРЕМЯ", ""}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnyValueSurvivesEitherKindOfString(t *testing.T) {
	const odd = `a b'c\d&e=f?g%h+ж`
	for _, base := range []string{"", "host=h dbname=old", "postgresql://h", "postgresql://u:p?w@h/old?sslmode=disable"} {
		config, err := Parse(base)
		if err == nil {
			config, err = Parse(config.In(odd).ConnString())
		}
		if err != nil || config.Database != odd {
			t.Errorf("%q: %v, %v", base, config, err)
		}
	}
}

func TestAStringWinsOverFlagsAsInPsql(t *testing.T) {
	for database, want := range map[string]Address{
		"erp":                         {"flag", 1, "flag", "erp"},
		"port=2 dbname=erp":           {"flag", 2, "flag", "erp"},
		"postgresql:///erp":           {"flag", 1, "flag", "erp"},
		"postgresql://uri@[::1]/erp":  {"::1", 1, "uri", "erp"},
		"postgresql://uri:2/?user=me": {"uri", 2, "me", "me"},
	} {
		t.Setenv("PGDATABASE", "")
		t.Setenv("PGPORT", "9")
		got, err := Flags{Database: database, Host: "flag", Port: "1", User: "flag"}.Parse()
		if err != nil || got.Address != want {
			t.Errorf("%q: %+v, %v; want %+v", database, got, err, want)
		}
	}
}
