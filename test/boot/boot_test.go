//go:build boot

// Package boot tries the program on a stock Debian with systemd, under qemu. Run it with make test-boot.
package boot

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

const (
	// The variables are those of the guest's layout.
	serverUnit = `"$unit"`
	watchUnit  = "pgtempest-watch@5432.service"
	psql       = "/usr/lib/postgresql/15/bin/psql -XqAt -v ON_ERROR_STOP=1 -h $sockets -d erp"
	asAdmin    = "runuser -u postgres -- " + psql
	asApp      = "runuser -u erp_app -- " + psql
	// mountPoint is a shell word for the directory in the fstab line that setup wrote.
	mountPoint = `"$(findmnt --fstab -nt tmpfs -o TARGET)"`
	mountUnit  = `"$(systemd-escape -p --suffix=mount ` + mountPoint + `)"`
	diskSize   = "findmnt -bno SIZE " + mountPoint
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// TestOneServersLife is one story, since every boot is slow.
func TestOneServersLife(t *testing.T) {
	g := newGuest(t, "")
	for i, chapter := range []struct {
		name string
		tell func(*testing.T, *guest)
	}{
		{"setup on the stock cluster", setUp},
		{"the service may grow a given size", enableWatch},
		{"the RAM disk is mounted before PostgreSQL starts", mountsInOrder},
		{"the service grows the RAM disk", grows},
		{"a power cut with live temp tables", powerCut},
		{"the service follows the server", follows},
		{"without the service, a mount that fails does not stop the boot", failedMount},
		{"undo", undo},
	} {
		if !g.chapter(t, chapter.name, chapter.tell) && i == 0 {
			return // the rest needs a setup
		}
	}
}

func setUp(t *testing.T, g *guest) {
	wantServing(t, g, "ext4")
	holdTempTable(t, g)
	t.Log(g.run(t, "pgtempest setup --yes"))
	wantServing(t, g, "tmpfs")
}

func enableWatch(t *testing.T, g *guest) {
	g.run(t, "pgtempest setup --size 32M --yes")
	t.Log(g.run(t, "pgtempest watch --grow-to 256M --enable --yes"))
	g.want(t, "systemctl is-enabled "+watchUnit+"; systemctl is-active "+watchUnit, "enabled\nactive")
	// After a power cut it may have the server's old pid, and must not be taken for the server.
	g.want(t, "systemctl show --value -p MainPID "+watchUnit+` >/tmp/pid
		perl -MPgCommon -e 'print PgCommon::check_pidfile_running("/tmp/pid") ? "a server" : "stale"'`, "stale")
}

func grows(t *testing.T, g *guest) {
	const setSize, ceiling = 32 << 20, 256 << 20
	g.want(t, "systemctl is-active "+watchUnit, "active")
	g.await(t, fmt.Sprintf(`[ "$(%s)" = %d ]`, diskSize, setSize))
	// Ten statements of 11 MiB each overfill the set size three times, and none may fail.
	g.run(t, asApp+` -c 'CREATE TEMP TABLE big (filler text)'`+
		strings.Repeat(` -c "INSERT INTO big SELECT repeat('x', 1000) FROM generate_series(1, 10000)"`, 10))
	if after := number(t, g, diskSize); after > ceiling {
		t.Errorf("the RAM disk has %d bytes after the load", after)
	}
	g.want(t, "findmnt -no VFS-OPTIONS "+mountPoint, "rw,nosuid,nodev,noexec,noatime")
	g.want(t, "findmnt -no FS-OPTIONS "+mountPoint+" | cut -d, -f1", "rw")
	wantServing(t, g, "tmpfs")
	g.want(t, "systemctl show --value -p NRestarts "+watchUnit, "0")
	// The unit's restrictions must leave it able to do its other work too.
	log := g.run(t, "journalctl -b -o cat -u "+watchUnit)
	t.Log(log)
	if !strings.Contains(log, "Grew the RAM disk") || strings.Contains(log, "not permitted") || strings.Contains(log, "denied") {
		t.Error("the service logged no growth, or was refused something")
	}
	g.want(t, "find /var/lib/pgtempest/history -type f -size +0 | grep -q . && echo recorded", "recorded")
}

func mountsInOrder(t *testing.T, g *guest) {
	holdTempTable(t, g)                            // so that the shutdown finds the RAM disk busy
	g.run(t, "systemctl disable --now "+watchUnit) // fstab alone must do
	g.reboot(t)
	wantServing(t, g, "tmpfs")
	g.want(t, "systemctl show --value -p Before "+mountUnit+" | tr ' ' '\\n' | grep postgres", g.unit)
	mounted := number(t, g, "systemctl show --value -p ActiveEnterTimestampMonotonic "+mountUnit)
	starting := number(t, g, "systemctl show --value -p InactiveExitTimestampMonotonic "+serverUnit)
	if mounted == 0 || mounted > starting {
		t.Errorf("mounted at %d µs, and the server began to start at %d µs", mounted, starting)
	}
	// At the last shutdown, the server stopped first and the unmount succeeded.
	g.want(t, "journalctl -b -1 -o cat -u "+serverUnit+" -u "+mountUnit+" | grep -Eo '^(Stopped|Unmounted|Failed)'", "Stopped\nUnmounted")
	g.run(t, "pgtempest setup --yes")
	wantNothingToRepair(t, g)
}

func powerCut(t *testing.T, g *guest) {
	holdTempTable(t, g)
	g.run(t, asApp+` -c 'CREATE TABLE ledger AS SELECT generate_series(1, 10000) id'`)
	g.cutPower()
	g.boot(t)
	wantServing(t, g, "tmpfs")
	g.run(t, "grep 'automatic recovery in progress' /var/log/postgresql/*.log")
	g.want(t, asApp+` -c 'SELECT count(*) FROM ledger'`, "10000")
	wantNothingToRepair(t, g)
}

func failedMount(t *testing.T, g *guest) {
	g.run(t, "pgtempest watch --disable --yes; pgtempest setup --no-service --yes")
	// As after booting an older kernel: this one does not know noswap.
	g.run(t, `sed -i '/^tmpfs/s/nodev/nodev,noswap/' /etc/fstab`)
	g.reboot(t)
	g.want(t, "systemctl is-active "+mountUnit, "failed")
	wantServing(t, g, "ext4")
	findings := g.run(t, "pgtempest doctor -d erp")
	t.Log(findings)
	if !strings.Contains(findings, "setup-drift") {
		t.Error("doctor does not notice")
	}
	t.Log(g.run(t, "pgtempest setup --yes"))
	wantServing(t, g, "tmpfs")
	g.want(t, "systemctl is-active "+mountUnit, "active")
	g.want(t, "grep -c noswap /etc/fstab", "0") // or the next boot fails in the same way
}

func undo(t *testing.T, g *guest) {
	t.Log(g.run(t, "pgtempest undo --yes"))
	if fstab, _ := g.try(t, "cat /etc/fstab"); fstab != stockFstab {
		t.Errorf("fstab is %q, and was %q", fstab, stockFstab)
	}
	g.want(t, "cat /proc/[0-9]*/mountinfo 2>/dev/null | grep -c PG_", "0")
	g.want(t, "systemctl list-units --all --plain --no-legend '*PG_*.mount'", "")
	wantServing(t, g, "ext4")
	g.want(t, "find /etc/systemd -name 'pgtempest*'", "")
	g.want(t, "systemctl is-system-running", "running")
	g.want(t, asApp+` -c 'SELECT count(*) FROM ledger'`, "10000")
}

// wantServing checks that the boot is complete, and on what kind of file system
// the file of the application's new temp table lies.
func wantServing(t *testing.T, g *guest, fileSystem string) {
	t.Helper()
	g.want(t, "systemctl is-active multi-user.target emergency.target", "active\ninactive")
	g.await(t, asApp+" -c SELECT")
	// The table goes with its session, so psql itself has findmnt look, as root through a pipe.
	g.want(t, `rm -f /tmp/looked; mkfifo -m 666 /tmp/looked
		`+asApp+` -c 'CREATE TEMP TABLE t AS SELECT 1' -c "SELECT pg_relation_filepath('t')" -c '\! cat /tmp/looked' | {
			read -r file || exit
			findmnt -no FSTYPE -T "$(realpath -e $data/$file)" || true
			: >/tmp/looked
		}`, fileSystem)
}

// holdTempTable leaves a session of the application with rows in a temp table, until the guest goes down.
func holdTempTable(t *testing.T, g *guest) {
	t.Helper()
	const holders = asAdmin + ` -c "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"`
	before := number(t, g, holders)
	g.run(t, asApp+` -c 'CREATE TEMP TABLE held AS SELECT generate_series(1, 50000)' -c 'SELECT pg_sleep(3600)' >/dev/null 2>&1 &`)
	g.await(t, fmt.Sprintf(`[ "$(%s)" -gt %d ]`, holders, before))
}

func wantNothingToRepair(t *testing.T, g *guest) {
	t.Helper()
	if outcome := g.run(t, "pgtempest setup --yes --json"); !strings.Contains(outcome, `"changed": false`) {
		t.Errorf("setup found something to repair:\n%s", outcome)
	}
}

func number(t *testing.T, g *guest, script string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(g.run(t, script), 10, 64)
	pgtest.Must(t, err)
	return n
}
