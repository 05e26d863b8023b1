//go:build boot

package boot

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

const (
	// location is a shell word for the tablespace's directory.
	location   = `"$(dirname "$(dirname ` + mountPoint + `)")"`
	ramDisks   = "grep -c PG_ /proc/1/mountinfo"
	watchPID   = `"$(systemctl show --value -p MainPID ` + watchUnit + `)"`
	unmounted  = `[ "$(` + ramDisks + `)" = 0 ]`
	endHolders = asAdmin + ` -c "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'erp_app'"`
)

// TestTheDefaultService gives no flag to the first setup, and none to the service.
func TestTheDefaultService(t *testing.T) {
	g := newGuest(t, "")
	_ = g.chapter(t, "setup installs it", setupInstallsService) &&
		g.chapter(t, "it starts before the server after a reboot", followsAcrossReboot) &&
		g.chapter(t, "its restrictions allow a profile", profilesUnderTheUnit) &&
		g.chapter(t, "it starts again after a panic", restartsAfterPanic) &&
		g.chapter(t, "it cancels a statement that fills the RAM disk", cancelsRunaway) &&
		g.chapter(t, "doctor misses it", doctorMissesService) &&
		g.chapter(t, "undo removes it", undoRemovesService)
}

func setupInstallsService(t *testing.T, g *guest) {
	holdTempTable(t, g) // which makes erp the busiest database
	t.Log(g.run(t, "pgtempest setup --yes"))
	g.want(t, "systemctl is-enabled "+watchUnit+"; systemctl is-active "+watchUnit, "enabled\nactive")
	g.says(t, "grep -E '^(NoNewPrivs|Seccomp):' /proc/"+watchPID+"/status", 0, "NoNewPrivs: 1", "Seccomp: 2")
	wantFollowed(t, g)
	wantNothingToRepair(t, g)
}

// profilesUnderTheUnit runs the command in the service's place, since the service takes a profile only when a finding needs one.
func profilesUnderTheUnit(t *testing.T, g *guest) {
	const unit = "pgtempest-watch@profile.service"
	g.run(t, `echo 1 >/proc/sys/kernel/kptr_restrict # as on RHEL and Ubuntu: the kernel's symbols then need CAP_SYSLOG
		mkdir /run/systemd/system/`+unit+`.d; cd /run/systemd/system/`+unit+`.d
		printf '%s\n' [Service] Type=oneshot Restart=no TimeoutStartSec=200 StandardOutput=file:/tmp/profile \
			ExecStart= 'ExecStart=/usr/bin/pgtempest profile --json' >once.conf
		systemctl daemon-reload`)
	g.run(t, `yes 'CREATE TABLE churn (id int PRIMARY KEY); DROP TABLE churn;' | `+asApp+` >/dev/null 2>&1 &`)
	defer g.run(t, endHolders)
	g.run(t, "systemctl start "+unit)
	var profile struct {
		Shares struct {
			FileSystem float64 `json:"file_system"`
		}
	}
	text := g.run(t, "cat /tmp/profile")
	pgtest.Must(t, json.Unmarshal([]byte(text), &profile))
	if profile.Shares.FileSystem == 0 {
		t.Errorf("the profile has no time in the file system:\n%s", text)
	}
}

// restartsAfterPanic uses SIGQUIT, on which the Go runtime exits as it does after a panic.
func restartsAfterPanic(t *testing.T, g *guest) {
	g.run(t, "kill -QUIT "+watchPID)
	g.await(t, `[ "$(systemctl show --value -p NRestarts `+watchUnit+`)" = 1 ] && systemctl is-active `+watchUnit)
	g.says(t, "journalctl -b -o cat -u "+watchUnit+" | grep 'Main process exited'", 0, "status=2")
}

// cancelsRunaway gives a small size, since an emulated guest takes minutes to fill a default one.
func cancelsRunaway(t *testing.T, g *guest) {
	const endless = `CREATE TEMP TABLE runaway AS SELECT repeat('x', 1900), generate_series(1, 1e9::int)`
	g.run(t, "pgtempest setup --size 32M --yes")
	g.await(t, "journalctl -b -o cat -u "+watchUnit+" | grep 'Protecting.*32 MiB'")
	g.says(t, asApp+` -c "`+endless+`"`, 1, "canceling statement")
	t.Log(g.run(t, "journalctl -b -o cat -u "+watchUnit+" | tail"))
}

func doctorMissesService(t *testing.T, g *guest) {
	g.run(t, "systemctl stop "+watchUnit)
	g.says(t, "pgtempest doctor", 0, "setup-drift", "pgtempest watch")
	g.says(t, "pgtempest setup --yes", 0, "systemctl restart "+watchUnit)
	wantNothingToRepair(t, g)
}

func undoRemovesService(t *testing.T, g *guest) {
	g.run(t, endHolders)
	t.Log(g.run(t, "pgtempest undo --yes"))
	g.want(t, "find /etc/systemd -name 'pgtempest*'; systemctl is-active "+watchUnit, "inactive")
	g.want(t, "systemctl is-system-running", "running")
	wantServing(t, g, "ext4")
}

// follows removes the location while the server is down, as a rebuild does.
func follows(t *testing.T, g *guest) {
	holdTempTable(t, g)
	g.run(t, "systemctl stop "+serverUnit)
	g.await(t, unmounted)
	g.run(t, "rm -r "+location+"; systemctl start "+serverUnit)
	wantFollowed(t, g)
}

func followsAcrossReboot(t *testing.T, g *guest) {
	holdTempTable(t, g)
	g.reboot(t)
	ready := number(t, g, "systemctl show --value -p ActiveEnterTimestampMonotonic "+watchUnit)
	starting := number(t, g, "systemctl show --value -p InactiveExitTimestampMonotonic "+serverUnit)
	if ready == 0 || ready > starting {
		t.Errorf("the service was ready at %d µs, and the server began to start at %d µs", ready, starting)
	}
	wantFollowed(t, g)
	follows(t, g)
}

func wantFollowed(t *testing.T, g *guest) {
	t.Helper()
	wantServing(t, g, "tmpfs")
	g.want(t, ramDisks, "1")
	g.want(t, "stat -c %U:%a "+location+" "+mountPoint, "postgres:700\npostgres:700")
	g.want(t, "systemctl show --value -p NRestarts "+watchUnit, "0")
	log := g.run(t, "journalctl -b -o cat -u "+watchUnit)
	for _, complaint := range []string{"Too late", "Cannot", "Could not", "not permitted", "denied"} {
		if strings.Contains(log, complaint) {
			t.Errorf("the service logged %q:\n%s", complaint, log)
		}
	}
}
