//go:build zabbix

package zabbix

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// A site is a private Zabbix on loopback: a database, a server, an agent and the frontend's API.
type site struct {
	t              *testing.T
	db             *pgtest.Session
	api, agentPort string
	token          *string
}

func startSite(t *testing.T) *site {
	_, err := os.Stat("/usr/share/zabbix-server-pgsql")
	pgtest.Need(t, err == nil, "Debian's Zabbix: run make test-zabbix")
	c := pgtest.Start(t)
	load := exec.Command("bash", "-ec", `set -o pipefail; zcat /usr/share/zabbix-server-pgsql/{schema,images,data}.sql.gz | "$@"`,
		"load", pgtest.BinDir(t)+"/psql", "-Xq", "-v", "ON_ERROR_STOP=1", c.AdminString())
	if result := pgtest.Finish(t, load); result.Code != 0 {
		t.Fatalf("loading Zabbix's schema: %s", result.Stderr)
	}
	z := &site{t: t, db: c.Admin(), agentPort: freePort(t)}
	z.db.Exec("UPDATE hosts SET status = 1 WHERE status = 0", "ANALYZE") // the stock host would poll this machine's own agent

	// The frontend reads only this directory, and the mount is the test's own.
	pgtest.Must(t, syscall.Mount("tmpfs", "/etc/zabbix", "tmpfs", 0, ""))
	t.Cleanup(func() { pgtest.Must(t, syscall.Unmount("/etc/zabbix", syscall.MNT_DETACH)) })
	serverPort, web := freePort(t), "127.0.0.1:"+freePort(t)
	const common = "AllowRoot=1\nLogType=console\nListenIP=127.0.0.1\n"
	for name, text := range map[string]string{
		"zabbix.conf.php": fmt.Sprintf(`<?php $DB = ['TYPE' => 'POSTGRESQL', 'SERVER' => '%s', 'PORT' => '%d', 'DATABASE' => '%s',
			'USER' => '%s', 'PASSWORD' => '', 'DOUBLE_IEEE754' => true]; $ZBX_SERVER = '127.0.0.1'; $ZBX_SERVER_PORT = '%s';`,
			c.Home, c.Port, pgtest.Database, pgtest.Superuser, serverPort),
		"server.conf": fmt.Sprintf(common+"ListenPort=%s\nDBHost=%s\nDBPort=%d\nDBName=%s\nDBUser=%s\n"+
			"PidFile=/etc/zabbix/server.pid\nSocketDir=/etc/zabbix\nCacheUpdateFrequency=1\nStartDiscoverers=0\nStartPingers=0\n",
			serverPort, c.Home, c.Port, pgtest.Database, pgtest.Superuser),
		"agent.conf": common + "ListenPort=" + z.agentPort + "\nServer=127.0.0.1\nHostname=db1\nPidFile=/etc/zabbix/agent.pid\n",
	} {
		pgtest.Must(t, os.WriteFile("/etc/zabbix/"+name, []byte(text), 0o600))
	}
	// In a pid namespace, the children die with their parent.
	for program, config := range map[string]string{"zabbix_server": "server.conf", "zabbix_agentd": "agent.conf"} {
		start(t, exec.Command("unshare", "--pid", "--ipc", "--kill-child", "/usr/sbin/"+program, "-f", "-c", "/etc/zabbix/"+config))
	}
	start(t, exec.Command("php", "-q", "-S", web, "-t", "/usr/share/zabbix"))
	z.api = "http://" + web + "/api_jsonrpc.php"
	pgtest.Eventually(t, func() error {
		conn, err := net.Dial("tcp", web)
		if err == nil {
			conn.Close()
		}
		return err
	})
	z.token = new(call[string](z, "user.login", `{"username": "Admin", "password": "zabbix"}`))
	return z
}

// call fills params with args, each as a JSON string.
func call[Result any](z *site, method, params string, args ...string) Result {
	z.t.Helper()
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i], _ = json.Marshal(arg) // a string cannot fail
	}
	token, _ := json.Marshal(z.token)
	request := fmt.Appendf(nil, `{"jsonrpc": "2.0", "id": 1, "method": %q, "auth": %s, "params": %s}`,
		method, token, fmt.Sprintf(params, quoted...))
	response, err := http.Post(z.api, "application/json-rpc", bytes.NewReader(request))
	pgtest.Must(z.t, err)
	defer response.Body.Close()
	var answer struct {
		Result Result
		Error  json.RawMessage
	}
	pgtest.Must(z.t, json.NewDecoder(response.Body).Decode(&answer))
	if answer.Error != nil {
		z.t.Fatalf("%s: %s", method, answer.Error)
	}
	return answer.Result
}

// start runs a program until the test ends.
func start(t *testing.T, cmd *exec.Cmd) {
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ended, err := sandbox.Start(cmd)
	pgtest.Must(t, err)
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended
		<-ended
		if t.Failed() {
			t.Logf("%s logged:\n%s", cmd, log.Bytes()[max(0, log.Len()-3000):])
		}
	})
}

// freePort finds one below 32768, since Zabbix takes no other.
func freePort(t *testing.T) string {
	for {
		port := fmt.Sprint(20000 + rand.IntN(12000))
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			pgtest.Must(t, listener.Close())
			return port
		}
	}
}
