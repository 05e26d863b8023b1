package connect_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// harshSettings are those of this server's version that can end, fail or change a statement.
func harshSettings(c *pgtest.Cluster, timeout string) map[string]string {
	settings := map[string]string{
		"default_transaction_isolation": "serializable", "default_transaction_deferrable": "on", "default_transaction_read_only": "on",
		"temp_file_limit": "0", "bytea_output": "escape", "extra_float_digits": "-15", "array_nulls": "off", "quote_all_identifiers": "on",
	}
	admin := c.Connect("postgres", pgtest.Superuser)
	defer admin.Close()
	const timeouts = "select array_agg(name) from pg_settings where name ~ '_timeout$' and context = 'user' and name !~ '^(tcp|wal)_'"
	for _, name := range pgtest.Value[[]string](admin, timeouts) {
		settings[name] = timeout
	}
	return settings
}

// wantUndisturbed runs a query that each of the harsh settings would cut short or change.
func wantUndisturbed(t *testing.T, conn *connect.Conn) {
	t.Helper()
	got, err := connect.Value[string](t.Context(), conn, `
		select concat_ws(' ', current_setting('transaction_isolation'), '\x00'::bytea, 1.25::float8, ('{NULL}'::text[])[1], quote_ident('a'),
			(select count(*) from repeat('x', 1000) filler, unnest(array_fill(filler, array[40000]))), -- it spills
			(select string_agg(name, ' ') from pg_settings
			 where name ~ '_timeout$' and name !~ '^(tcp|wal)_' and context = 'user' and setting <> '0'))
		from pg_sleep(0.01)`)
	if want := `read committed \x00 1.25 a 40000`; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestNoSettingCutsAConnectionShort(t *testing.T) {
	for _, major := range []int{0, 18} {
		t.Run(fmt.Sprint("version ", major), func(t *testing.T) {
			t.Parallel()
			binDir := pgtest.BinDir(t)
			if major > 0 {
				binDir = pgtest.BinDirOf(t, major)
			}
			c := pgtest.StartFresh(t, binDir)
			admin := c.Connect("postgres", pgtest.Superuser)
			admin.Exec("CREATE ROLE hurried SUPERUSER LOGIN")
			var options []string
			for name, value := range harshSettings(c, "1") { // a millisecond is over before the first statement
				admin.Exec(fmt.Sprintf("ALTER DATABASE erp SET %s = '%s'", name, value), fmt.Sprintf("ALTER ROLE hurried SET %s = '%s'", name, value))
				options = append(options, "-c "+name+"="+value)
			}
			check := func(connString string) {
				t.Helper()
				for range 10 { // which timeout wins is a race
					conn, err := connect.Dial(t.Context(), connString, connect.Purpose{Name: "test", Writes: true})
					pgtest.Must(t, err)
					conn.Close()
				}
				conn, err := connect.Dial(t.Context(), connString, connect.Purpose{Name: "test", Writes: true})
				pgtest.Must(t, err)
				defer conn.Close()
				wantUndisturbed(t, conn)
			}
			check(c.AdminString())
			check(c.ConnString("postgres", "hurried"))
			check(connect.With(c.ConnString("postgres", pgtest.Superuser), "options", strings.Join(options, " ")))

			// A role that may not lift temp_file_limit still gets in.
			conn, err := connect.Dial(t.Context(), c.AppString(), connect.Purpose{Name: "test"})
			pgtest.Must(t, err)
			conn.Close()

			// The server's own, on a standby, where a serializable query is an error.
			for name, value := range harshSettings(c, "5s") {
				c.Configure(name + " = '" + value + "'")
			}
			c.Stop(sandbox.Fast)
			c.Run("/bin/touch", c.DataDir()+"/standby.signal")
			c.Up()
			check(c.ConnString("postgres", pgtest.Superuser))
		})
	}
}

func TestNoSettingCutsAQueryShortBehindAPooler(t *testing.T) {
	t.Parallel()
	program, err := exec.LookPath("/usr/sbin/pgbouncer")
	pgtest.Need(t, err == nil, "pgbouncer")
	c := pgtest.Start(t)
	admin := c.Connect("postgres", pgtest.Superuser)
	for name, value := range harshSettings(c, "1min") {
		admin.Exec(fmt.Sprintf("ALTER DATABASE erp SET %s = '%s'", name, value))
	}
	ini := c.Home + "/pgbouncer.ini"
	pgtest.Must(t, os.WriteFile(ini, fmt.Appendf(nil, "[databases]\nerp = host=%s port=%d user=postgres\n[pgbouncer]\n"+
		"unix_socket_dir = %[1]s\nlisten_port = 6432\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n", c.Home, c.Port), 0o644))
	ended, err := sandbox.Start(c.Command(t.Context(), program, "-q", ini))
	pgtest.Must(t, err)
	t.Cleanup(func() { <-ended })

	var conn *connect.Conn
	pgtest.Eventually(t, func() (err error) {
		conn, err = connect.Dial(t.Context(), "port=6432 dbname=erp user=postgres host="+c.Home, connect.Purpose{Name: "test"})
		return err
	})
	defer conn.Close()
	wantUndisturbed(t, conn)
	var left string
	const settings = "select current_setting('transaction_isolation') || ' ' || current_setting('statement_timeout')"
	pgtest.Must(t, conn.QueryRow(t.Context(), settings).Scan(&left))
	if !conn.Pooled || left != "serializable 1min" {
		t.Errorf("pooled: %t; the pooler's session is left with %q", conn.Pooled, left)
	}
}
