package sqltext

import "testing"

func TestKind(t *testing.T) {
	for statement, want := range map[string]string{
		"": "", "truncate t": "TRUNCATE", "/* a */ -- b\n (select 1)": "SELECT", "create local temporary table t ()": "CREATE TEMP",
		"CREATE UNIQUE INDEX ON t (a)": "CREATE INDEX", "create table t ()": "CREATE", "END;": "COMMIT", "analyse": "ANALYZE",
		"autovacuum: VACUUM pg_class": "autovacuum", "secret words": "other", "/* cut short": "other",
		"listen jobs": "LISTEN", "CLUSTER pg_class": "CLUSTER", "move 5 in c": "MOVE", "start transaction": "BEGIN", "abort": "ROLLBACK",
	} {
		if got := Kind(statement); got != want {
			t.Errorf("Kind(%q) = %q, want %q", statement, got, want)
		}
	}
}

func TestShapeHasNoLiterals(t *testing.T) {
	for statement, want := range map[string]string{
		"TRUNCATE  tt17;\n": "TRUNCATE ttN;",
		"insert into t values ('it''s', -1.5e-3, 0xFF, $2)":  "insert into t values ('?', -N, N, $2)",
		`select E'a\'b', x'1F', date '2020-01-01', "it's 1"`: `select '?', x'?', date '?', "it's N"`,
		"select $a$ it's $$ $a$, $$x$$, таблица1":            "select '?', '?', таблицаN",
		"/* user /* a */ bob */ select 1 -- it's bob\n+ 2":   "select N + N",
		"DO $$ BEGIN PERFORM 'bob', $x$ann$x$; END $$":       "DO $$ BEGIN PERFORM '?', '?'; END $$",
		`select 'a\' bob', 1`:                                "select '?'",
		"DO 'BEGIN END'; select $$begin bob$$":               "DO '?'; select '?'",
		`DO $$ x = "bob" $$ LANGUAGE plpython3u`:             "DO '?' LANGUAGE plpythonNu",
		"BEGIN; do $a$ BEGIN x := 'bob'; END $a$":            "BEGIN; do $$ BEGIN x := '?'; END $$",
		"select $€$bob$€$, U&'b\\006Fb', N'bob', 'b'\n'ob'":  "select '?', U&'?', N'?', '?' '?'",
		"select -- a\r'b\nob'":                               "select '?'",
		"select 'cut sho":                                    "select '?'",
		"select $q$cut sho":                                  "select '?'",
	} {
		if got := Shape(statement); got != want {
			t.Errorf("Shape(%q) = %q, want %q", statement, got, want)
		}
	}
}
