//go:build boot

package boot

import (
	"strings"
	"testing"
)

const (
	// location is a shell word for the tablespace's directory.
	location  = `"$(dirname "$(dirname ` + mountPoint + `)")"`
	ramDisks  = "grep -c PG_ /proc/1/mountinfo"
	watchPID  = `"$(systemctl show --value -p MainPID ` + watchUnit + `)"`
	unmounted = `[ "$(` + ramDisks + `)" = 0 ]`
)

func enableFollower(t *testing.T, g *guest) {
	t.Log(g.run(t, "pgtempest watch --follow-server --enable --yes"))
	g.says(t, "xargs -0 </proc/"+watchPID+"/cmdline", 0, "--follow-server", "--grow-to")
	g.says(t, "grep -E '^(NoNewPrivs|Seccomp):' /proc/"+watchPID+"/status", 0, "NoNewPrivs: 1", "Seccomp: 2")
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

// followerNeedsItsDropIn is for an operator who adds the flag by hand: in the
// unit's own mount namespace, no mount would reach the server.
func followerNeedsItsDropIn(t *testing.T, g *guest) {
	const byHand = "/run/systemd/system/" + watchUnit + ".d"
	g.run(t, "mkdir "+byHand+`; printf '[Service]\nEnvironment=OPTIONS=--follow-server\n' >`+byHand+`/override.conf
		systemctl daemon-reload; systemctl restart `+watchUnit)
	g.await(t, "systemctl is-failed "+watchUnit)
	g.want(t, "systemctl show --value -p ExecMainStatus "+watchUnit, "3")
	g.says(t, "journalctl -b -n 8 -o cat -u "+watchUnit, 0, "mount namespace", "--enable")
	g.run(t, "rm -r "+byHand+"; systemctl daemon-reload; systemctl restart "+watchUnit)
}
