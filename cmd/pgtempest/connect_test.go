package main

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// withPasswords makes the application's role need a password.
func withPasswords(t *testing.T, c *pgtest.Cluster, password string) {
	admin := c.Admin()
	admin.Exec("SET password_encryption = 'scram-sha-256'", "ALTER ROLE "+pgtest.App+" PASSWORD '"+strings.ReplaceAll(password, "'", "''")+"'")
	pgtest.Must(t, os.WriteFile(c.DataDir()+"/pg_hba.conf", []byte("local all postgres trust\nlocal all all scram-sha-256\n"), 0o600))
	c.Stop(syscall.SIGINT)
	c.Up()
}

func TestConnectingIsAsWithPsql(t *testing.T) {
	t.Parallel()
	const password = `hunter2 '&\`
	c := pgtest.Start(t)
	withPasswords(t, c, password)
	home := c.Folder.Path
	pgtest.Must(t, os.WriteFile(home+"/pass", []byte(`localhost:5432:erp:erp_app:hunter2 '&\\`+"\r\n"), 0o600))
	pgtest.Must(t, os.WriteFile(home+"/.pg_service.conf", []byte("[erp]\nhost="+c.Home+"\ndbname=erp\nuser=erp_app\n"), 0o600))
	command := func(variable string, args ...string) *exec.Cmd {
		cmd := exec.Command(pgtest.Program(t), append([]string{"status", "--json"}, args...)...)
		cmd.Env = []string{"HOME=" + home, cmp.Or(variable, "LANG=C")}
		return cmd
	}
	uri := "postgresql://erp_app:hunter2%20'%26%5C@/erp?host=" + c.Home
	flags := []string{"-h", c.Home, "-p", "5432", "-U", pgtest.App}

	for name, cmd := range map[string]*exec.Cmd{
		"URI":        command("", uri),
		"PGPASSWORD": command("PGPASSWORD="+password, append(flags, "erp")...),
		"pgpass":     command("PGPASSFILE="+home+"/pass", append(flags, "-w", "-d", "erp")...),
		"service":    command("PGPASSWORD="+password, "-d", "service=erp"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if s := statusOf(t, cmd); s.Server.Database != "erp" || s.Catalogs == nil {
				t.Errorf("%+v", s)
			}
		})
	}

	for want, cmd := range map[string]*exec.Cmd{
		"no PostgreSQL server at":                 command("", "-h", c.Home, "-p", "1"),
		"wrong password":                          command("PGPASSWORD=hunter3", append(flags, "erp")...),
		"needs a password":                        command("", append(flags, "erp")...),
		`"nope" does not exist`:                   command("", "-h", c.Home, "-U", "postgres", "nope"),
		"cannot use the connection string: it is": command("", "postgresql://a:hunter2@[oops/erp"),
		"invalid port":                            command("", "-h", c.Home, "-p", "abc", "password=hunter2"),
	} {
		result := pgtest.Finish(t, cmd)
		if result.Code != exitFailed || !strings.Contains(result.Stdout, `"error"`) || strings.Count(result.Stderr, "\n") != 1 ||
			!strings.Contains(result.Stderr, want) || strings.Contains(result.Stdout+result.Stderr, "hunter") {
			t.Errorf("want %q, got %+v", want, result)
		}
	}

	term := pgtest.NewTerminal(t, command("", append(flags, "erp")...), 100, 200)
	term.Await("Password for user erp_app:")
	pgtest.Until(t, "echo is off", func() bool { return !term.Restored() })
	term.Press(password, pgtest.Enter)
	if term.Await(`"database": "erp"`); term.Wait() != 0 || strings.Contains(term.Output(), "hunter") {
		t.Errorf("it printed %q", term.Output())
	}
}

func TestWrongUsageExitsWithTwo(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"unknown flag": {"status", "--nope"}, "did you mean status": {"stauts"}, "out of range": {"--refresh", "1ms"},
		"like 30s": {"--refresh", "soon"}, "too many arguments": {"status", "a", "b", "c"},
		"contradict": {"-w", "-W"}, "needs a terminal": {"demo"},
	} {
		if result := pgtest.Finish(t, exec.Command(pgtest.Program(t), args...)); result.Code != exitUsage ||
			!strings.Contains(result.Stderr, want) {
			t.Errorf("%v: %+v", args, result)
		}
	}
}
