package main

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// Each case is given to psql and to pgtempest, with the same environment and arguments.
func TestConnectsExactlyWhenPsqlDoes(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	c.Stop(sandbox.Fast)
	c.Port = free.Addr().(*net.TCPAddr).Port
	free.Close()
	home := c.Folder.Path
	for name, content := range map[string]string{
		"/etc/pg_service.conf": fmt.Sprintf(
			"[db]\nhost=%s\nport=%d\nuser=postgres\ndbname=erp\nkeepalives=1\n[peer]\nrequirepeer=nobody\n", c.Home, c.Port),
		"/socket.pgpass": fmt.Sprintf("%s:%d:*:locked:secret\n", c.Home, c.Port),
		"/open.pgpass":   "*:*:*:locked:secret\n",
	} {
		pgtest.Must(t, os.MkdirAll(home+"/etc", 0o755))
		pgtest.Must(t, os.WriteFile(home+name, []byte(content), 0o600))
	}
	pgtest.Must(t, os.Chmod(home+"/open.pgpass", 0o644))
	pgtest.Must(t,
		os.WriteFile(c.DataDir()+"/pg_hba.conf", []byte("local all locked md5\nlocal all all trust\nhost all all 127.0.0.1/32 trust\n"), 0o600))
	c.Up("listen_addresses=127.0.0.1")
	c.Admin().Exec("CREATE ROLE locked LOGIN SUPERUSER PASSWORD 'secret'")
	owner, err := user.LookupId(fmt.Sprint(c.UID))
	pgtest.Must(t, err)

	const connects = ""
	for _, test := range []struct {
		environment, arguments string // separated by |
		refusal                string // a part of pgtempest's message
	}{
		{"", "keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=3 tcp_user_timeout=9000 host=127.0.0.1", connects},
		{"", "gssencmode=disable fallback_application_name=x client_encoding=auto sslcompression=0 replication=off", connects},
		{"", "postgresql:///erp?keepalives=0&gssencmode=prefer&ssl_min_protocol_version=TLSv1.3", connects},
		{"", "host=127.0.0.1 keepalives_idle=soon", "keepalives_idle"},
		{"", "sslmod=require", `"sslmod" is not a connection option`},
		{"", "ssl_min_protocol_version=TLSv9", "ssl_min_protocol_version"},
		{"", "host=db.invalid hostaddr=127.0.0.1", connects},
		{"PGHOST=|PGHOSTADDR=127.0.0.1", "erp", connects},
		{"PGHOSTADDR=127.0.0.2", "erp", "no PostgreSQL server at 127.0.0.2"},
		{"", "hostaddr=localhost", "must be an IP address"},
		{"", "requirepeer=" + owner.Username, connects},
		{"PGREQUIREPEER=nobody", "erp", "PGREQUIREPEER"},
		{"PGREQUIREPEER=nobody", "host=127.0.0.1", connects},
		{"PGGSSENCMODE=require", "host=127.0.0.1", "PGGSSENCMODE"},
		{"PGREQUIRESSL=1", "host=127.0.0.1", "TLS"},
		{"", "host=127.0.0.1 requiressl=1", "TLS"},
		{"", "host=127.0.0.1 sslmode=verify-full", "no root certificate"},
		{"PGCHANNELBINDING=require", "erp", "channel"},
		{"PGTARGETSESSIONATTRS=standby", "erp", "standby"},
		{"PGHOST=/nowhere|PGSYSCONFDIR=" + home + "/etc", "service=db", connects},
		{"PGSYSCONFDIR=" + home + "/etc|PGSERVICE=peer", "erp", "requirepeer"},
		{"PGSYSCONFDIR=" + home + "/etc", "service=none", `service "none" is not in`},
		{"PGPASSFILE=" + home + "/socket.pgpass", "-U|locked", connects},
		{"PGPASSFILE=" + home + "/open.pgpass", "-U|locked", "chmod 600"},
		{"PGUSER=nobody", "erp|postgres", connects},
		{"PGUSER=nobody", "-d|erp|postgres", connects},
		{"", "erp|nobody", `role "nobody" does not exist`},
		{"PGHOST=/nowhere", "-h|" + c.Home + "|application_name='a host=b'", connects},
	} {
		arguments := append([]string{"-w"}, strings.Split(test.arguments, "|")...)
		ours := c.Pgtempest(append([]string{"status", "--pid", "1"}, arguments...)...)
		ours.Env = append(ours.Env, strings.FieldsFunc(test.environment, func(r rune) bool { return r == '|' })...)
		psql := exec.Command(pgtest.BinDirOf(t, 18)+"/psql", append([]string{"-X", "-c", "select"}, arguments...)...)
		psql.Env = ours.Env
		t.Run(test.environment+" "+test.arguments, func(t *testing.T) {
			t.Parallel()
			theirs, got := pgtest.Finish(t, psql), pgtest.Finish(t, ours)
			if (theirs.Code == 0) != (test.refusal == connects) || !strings.Contains(got.Stderr, cmp.Or(test.refusal, "no session has pid 1")) {
				t.Errorf("psql: %+v\npgtempest: %+v", theirs, got)
			}
		})
	}
}
