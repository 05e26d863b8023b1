package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestTheCommandForPgBouncerMovesItsPoolToRAM(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	pgtest.Must(t, os.WriteFile(c.Home+"/users", []byte(`"erp_app" ""`), 0o644))
	pgtest.Must(t, os.WriteFile(c.Home+"/pool.ini", fmt.Appendf(nil, "[databases]\nfront = host=%s port=%d dbname=erp\n[pgbouncer]\n"+
		"unix_socket_dir = %[1]s\nlisten_port = 6432\nauth_type = trust\nauth_file = %[1]s/users\npool_mode = transaction\n",
		c.Home, c.Port), 0o644))
	startDaemon(t, c.Command(t.Context(), "/usr/sbin/pgbouncer", c.Home+"/pool.ini")).logs("process up")
	client, err := pgx.Connect(t.Context(), "port=6432 user=erp_app dbname=front default_query_exec_mode=simple_protocol host="+c.Home)
	pgtest.Must(t, err)
	defer client.Close(t.Context())
	_, err = client.Exec(t.Context(), "CREATE TEMP TABLE t AS SELECT generate_series(1, 1000)")
	pgtest.Must(t, err)
	planRun(t, c, 0, "Done", "setup", "--size", "16M", "--yes")

	advice := pgtest.Finish(t, onAll(c, "doctor")).Stdout
	// The poolers of other tests lead to a server with the same port, and may be named too.
	command := regexp.MustCompile(`sudo -u [^&\n]*RECONNECT front'`).FindString(advice)
	if output, err := exec.Command("sh", "-c", "cd / && "+command).CombinedOutput(); command == "" || err != nil {
		t.Fatalf("%v: %s\n%s", err, output, advice)
	}
	admin := c.Admin()
	pgtest.Until(t, "the old table has gone", func() bool {
		return pgtest.Value[bool](admin, "select not exists (select from pg_class where relname = 't')")
	})
}
