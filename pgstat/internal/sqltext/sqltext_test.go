package sqltext

import "testing"

func TestKind(t *testing.T) {
	for statement, want := range map[string]string{
		"": "", "truncate t": "TRUNCATE", "/* a */ -- b\n (select 1)": "SELECT", "create local temporary table t ()": "CREATE TEMP",
		"CREATE UNIQUE INDEX ON t (a)": "CREATE INDEX", "create table t ()": "CREATE", "END;": "COMMIT", "analyse": "ANALYZE",
		"autovacuum: VACUUM pg_class": "autovacuum", "secret words": "other", "/* cut short": "other",
	} {
		if got := Kind(statement); got != want {
			t.Errorf("Kind(%q) = %q, want %q", statement, got, want)
		}
	}
}
