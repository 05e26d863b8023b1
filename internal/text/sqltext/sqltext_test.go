package sqltext

import (
	"strings"
	"testing"
)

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
		`select E'a\'b', x'1F', date '2020-01-01', "it's 1"`: `select '?', x'?', date '?', "it's 1"`,
		"select $a$ it's $$ $a$, $$x$$, таблица1":            "select '?', '?', таблица1",
		"/* user /* a */ bob */ select 1 -- it's bob\n+ 2":   "select N + N",
		"DO $$ BEGIN PERFORM 'bob', $x$ann$x$; END $$":       "DO $$ BEGIN PERFORM '?', '?'; END $$",
		`select 'a\' bob', 1`:                                "select '?'",
		"DO 'BEGIN END'; select $$begin bob$$":               "DO '?'; select '?'",
		`DO $$ x = "bob" $$ LANGUAGE plpython3u`:             "DO '?' LANGUAGE plpython3u",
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

func TestOnlyTempNamesLoseTheirDigits(t *testing.T) {
	for _, whole := range []string{
		"SELECT md5(a), sha256(b), c::int8, to_utf8(d), temp_to_f32(e), tmp2(f), $1 FROM _Reference123 T1 WHERE T1._Fld456RRef = $12",
		`ANALYZE _AccumRg9_VT10; TRUNCATE TABLE "Склад 2", orders_20240131, template2, public.t_5, sales.tmp_1, matt1, tt1x`,
		"CREATE TABLE _Document7 (_Fld8 float8); CREATE INDEX _Document7_1 ON _Document7 (_Fld8)",
		"SELECT temp FROM weather2020; SELECT close FROM prices2024 w1 WHERE w1.temp_1 IS NULL; UPDATE a1 SET b2 = c3",
		"SET enable_mergejoin = off",
	} {
		if got := Shape(whole); got != whole {
			t.Errorf("%q became %q", whole, got)
		}
	}
	// In each of these, # is a number that must go.
	for _, pattern := range []string{
		"drop table if exists tt# cascade;create temporary table tt# (_Q_000_F_000RRef bytea) without oids",
		"create index tmpind_# on pg_temp.tt#(_Q_000_F_000RRef)", "CREATE INDEX i# ON pg_temp.w# (md5(c1))",
		"INSERT INTO t_#(k0,p00) SELECT t0.key0 FROM _auto_2 t0 JOIN t_# t1 ON t_#.k0 = #",
		`DROP TABLE IF EXISTS "Work#"; CREATE LOCAL TEMP TABLE IF NOT EXISTS "Work#" AS SELECT md5(x) FROM real1`,
		"SELECT a1 INTO TEMP отчёт# FROM b2", `ANALYZE pg_temp_#.x#; ANALYZE "pg_temp"."y#"`,
		"SELECT * FROM tmp#, temp_sales_#, sales_tmp_#_#", "DO $$ BEGIN CREATE TEMP TABLE w# (a int4); INSERT INTO w# VALUES (#); END $$",
		"DECLARE c# CURSOR FOR SELECT log10(a) FROM b1", "FETCH FORWARD # FROM cursor#", "FETCH c#", "CLOSE d#", "EXECUTE S_#(#)",
		"SAVEPOINT s#; ROLLBACK TO SAVEPOINT r#; RELEASE p#", "LISTEN user_#", "CREATE TEMP TABLE cut#", `CREATE TEMP TABLE "cut#`,
	} {
		if got, want := Shape(strings.ReplaceAll(pattern, "#", "4071")), strings.ReplaceAll(pattern, "#", "N"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestValuesThatLookLikeNamesGo(t *testing.T) {
	for statement, want := range map[string]string{
		"SELECT * FROM cart_79161234567":                    "SELECT * FROM cart_N",
		`SET LOCAL app.user_id TO u17; set a.b="Bob"`:       "SET LOCAL app.user_id TO '?'; set a.b='?'",
		"SET application_name = bob1":                       "SET application_name = '?'",
		"SELECT md5('bob1'),1e5,.5,1_000,0b11,a1+2,b[3],-4": "SELECT md5('?'),N,.N,N,N,a1+N,b[N],-N",
	} {
		if got := Shape(statement); got != want {
			t.Errorf("Shape(%q) = %q, want %q", statement, got, want)
		}
	}
}

func TestWhatChurnTruncatesOrDropsIsTemporary(t *testing.T) {
	got := ChurnShape("TRUNCATE w1, w2; DROP TABLE IF EXISTS w3; INSERT INTO w1 SELECT md5(a) FROM _Reference123")
	if want := "TRUNCATE wN, wN; DROP TABLE IF EXISTS wN; INSERT INTO wN SELECT md5(a) FROM _Reference123"; got != want {
		t.Errorf("got %q", got)
	}
}

func BenchmarkShape(b *testing.B) {
	const statement = "INSERT INTO pg_temp.tt17 (_Q_000_F_000RRef, _Q_000_F_001) SELECT T1._Fld123RRef, T1._Fld124 FROM _AccumRg120 T1 " +
		"INNER JOIN pg_temp.tt9 T2 ON (T1._Fld123RRef = T2._Q_000_F_000RRef) WHERE ((T1._Fld700 = CAST(0 AS NUMERIC))) AND T1._Period"
	for b.Loop() {
		Shape(statement)
	}
}
