//go:build boot

package boot

import (
	"strings"
	"testing"
)

const (
	// elsewhere has bytes that a policy cannot hold as they are. Its label is var_t, which the server may not write to.
	elsewhere  = "'/srv/быстрый диск'"
	ourModules = "semodule -l | grep -c ^pgtempest"
	mountRule  = "(allow mount_t postgresql_db_t (dir (mounton)))"
)

// TestSELinux changes the policy only twice, since each change takes an emulated guest over a minute.
func TestSELinux(t *testing.T) {
	g := newGuest(t, "security=selinux enforcing=1")
	_ = g.chapter(t, "the default location", defaultLocation) &&
		g.chapter(t, "a location that the server cannot reach", unreachableLocation) &&
		g.chapter(t, "a location elsewhere", locationElsewhere) &&
		g.chapter(t, "wrong labels are found and repaired", wrongLabels) &&
		g.chapter(t, "a relabel and a reboot", relabelAndReboot) &&
		g.chapter(t, "the service grows the RAM disk", grows) &&
		g.chapter(t, "the service follows the server", func(t *testing.T, g *guest) {
			follows(t, g)
			wantConfinedInRAM(t, g)
		}) &&
		g.chapter(t, "undo", undoLabels)
}

func defaultLocation(t *testing.T, g *guest) {
	plan := g.run(t, "pgtempest setup -d erp --dry-run")
	if !strings.Contains(plan, mountRule) || strings.Contains(plan, "filecon") {
		t.Errorf("only the mount needs a rule here:\n%s", plan)
	}
	// Where the policy allows the mount already, it is left alone.
	g.run(t, "setsebool allow_mount_anyfile on")
	defer g.run(t, "setsebool allow_mount_anyfile off")
	g.says(t, "pgtempest setup -d erp --yes", 0, `rootcontext="system_u:object_r:postgresql_db_t:s0"`)
	g.want(t, ourModules, "0")
	wantConfinedInRAM(t, g)
	g.run(t, "pgtempest undo --yes")
}

func unreachableLocation(t *testing.T, g *guest) {
	g.says(t, "pgtempest setup -d erp --location /data/ram --yes", 3, "SELinux", "default_t", "semanage fcontext")
	g.want(t, "test -e /data || echo unchanged", "unchanged")
}

func locationElsewhere(t *testing.T, g *guest) {
	g.run(t, "mkdir "+elsewhere)
	g.says(t, "pgtempest setup -d erp --size 32M --yes --location "+elsewhere, 0, mountRule, "filecon", "semodule -i", "chcon")
	g.want(t, ourModules, "2")
	g.says(t, "grep -o 'selinux-[a-z]*' /var/lib/pgtempest/journal.jsonl | sort -u", 0, "selinux-policy", "selinux-label")
	wantConfinedInRAM(t, g)
	g.run(t, "pgtempest watch --grow-to 256M --enable --yes")
}

func wrongLabels(t *testing.T, g *guest) {
	// As a setup that was made while nothing was enforced, or by an earlier release.
	g.run(t, "chcon -R -t var_t "+elsewhere+`; sed -i 's/,rootcontext="[^"]*"//' /etc/fstab`)
	g.says(t, asApp+" -c 'CREATE TEMP TABLE t ()'", 1, "Permission denied")
	g.says(t, "pgtempest doctor -d erp", 0, "setup-drift", "var_t", "rootcontext")
	t.Log(g.run(t, "pgtempest setup --yes"))
	wantConfinedInRAM(t, g)
}

func relabelAndReboot(t *testing.T, g *guest) {
	g.run(t, "restorecon -RF /srv")
	wantServing(t, g, "tmpfs")
	g.reboot(t)
	g.want(t, "systemctl is-active "+mountUnit, "active")
	wantConfinedInRAM(t, g)
	g.want(t, "journalctl -b -o cat | grep -c 'denied.*scontext=[^ ]*:\\(postgresql\\|mount\\)_t.*PG_'", "0")
	// When a mount fails, the directory beneath must serve.
	g.run(t, "systemctl stop "+watchUnit+" "+mountUnit)
	wantServing(t, g, "ext4")
	g.await(t, `[ -z "$(ls `+mountPoint+`)" ]`)
	g.run(t, "systemctl start "+mountUnit+" "+watchUnit)
}

func undoLabels(t *testing.T, g *guest) {
	g.says(t, "pgtempest undo --yes", 0, "semodule -r")
	g.want(t, ourModules, "0")
	g.want(t, "stat -c %C "+elsewhere+" /etc/fstab", "unconfined_u:object_r:var_t:s0\nsystem_u:object_r:etc_t:s0")
	g.want(t, "cat /etc/fstab", stockFstab)
	wantServing(t, g, "ext4")
}

func wantConfinedInRAM(t *testing.T, g *guest) {
	t.Helper()
	wantServing(t, g, "tmpfs")
	g.says(t, "getenforce; cat /proc/$(head -1 /var/lib/postgresql/15/main/postmaster.pid)/attr/current", 0, "Enforcing", ":postgresql_t:")
	// A spill, and a temp table of another database, go to the disk beneath the location.
	g.want(t, asApp+" -c 'SET work_mem = 64' -c 'SELECT count(*) FROM (SELECT generate_series(1, 50000) ORDER BY 1 DESC) sorted'", "50000")
	g.run(t, asAdmin+` -c '\c postgres' -c 'CREATE TEMP TABLE t AS SELECT 1'`)
	wantNothingToRepair(t, g)
}
