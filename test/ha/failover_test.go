//go:build ha

package ha

import (
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// The nodes have no systemd, so the test starts watch, with no flag, where setup would start the service.
func TestARewindWithNoFlagGiven(t *testing.T) {
	c := startCluster(t)
	c.standby.prepareAsStandby(c.flagsForStandbys("erp"))
	c.primary.startFollower()
	c.primary.runWithEditConfig("setup", "--standbys-ready", "temp_tablespaces=temp_ram")
	c.awaitReplication()
	c.wantTempTablesInRAM("erp")

	c.failOver()
	c.wantTempTablesInRAM("erp")
	c.awaitRewind()
	c.standby.awaitRAMDisks(1)
	c.switchOver()
	c.wantTempTablesInRAM("erp")
}

// Each stage leaves the cluster as the next one needs it.
func TestRewindsAndUndo(t *testing.T) {
	c := startCluster(t)
	t.Log("with no watch and no systemd, setup refuses")
	c.standby.want(c.standby.pgtempest("setup --yes "+c.flagsForStandbys("erp")), exitRefused, "pgtempest watch --data-dir")
	c.primary.want(c.primary.pgtempest("setup -d erp --size 16M --standbys-ready --yes"), exitRefused, "pgtempest watch --data-dir")

	t.Log("a rewind from a standby that had only the location")
	c.standby.shell("mkdir -m 700 " + c.location())
	c.setUpPrimary()
	c.stopStorm() // its first table would make the directory that the new primary is to lack
	c.failOver()
	c.awaitRewind()
	c.startStorm()
	c.switchOver()
	c.wantTempTablesInRAM("erp")
	c.standby.wantDoctorToReport("erp")
	c.standby.prepareAsStandby("")

	t.Log("a rewind after a database was added on the primary alone")
	c.primary.want(c.primary.pgtempest("setup -d crm --size 16M --standbys-ready --yes"), 0, "Done")
	c.awaitReplication()
	c.failOver()
	c.wantTempTablesInRAM("erp")
	c.awaitRewind()
	c.standby.awaitRAMDisks(2)

	t.Log("a power cut, and a rewind from a primary with more temp tables than the RAM disk holds")
	c.standby.prepareAsStandby("--size 64M")
	old := c.primary
	old.divergeUntil(old.crash)
	old.awaitRAMDisks(0)
	old.follower.end(syscall.SIGKILL)
	c.awaitTakeOver()
	c.wantTempTablesInRAM("erp", "crm")
	size, hoarder, err := ask[int](c.primary, "erp", pgtest.App,
		"CREATE TEMP TABLE hoard AS SELECT repeat('x', 1950) FROM generate_series(1, 512 * 40)", "select pg_relation_size('hoard')")
	if err != nil || size < 40<<20 {
		t.Fatalf("the new primary holds %d bytes: %v", size, err)
	}
	old.want(old.asRoot("mount", "--all", "--types", "tmpfs", "--fstab", c.hostDir+"/fstab"), 0, "") // as a boot does
	old.awaitRAMDisks(1)
	old.startFollower()
	old.startPatroni()
	c.awaitRewind()
	old.awaitRAMDisks(1)
	hoarder.Close(t.Context())

	t.Log("undo, on the standby first")
	c.standby.want(c.standby.pgtempest("undo --yes"), 0, "Done")
	c.primary.runWithEditConfig("undo", "", "temp_tablespaces=")
	c.awaitReplication()
	for _, n := range c.nodes {
		n.await("select not exists (select from pg_tablespace where spcname = 'temp_ram') and current_setting('temp_tablespaces') = ''")
		n.awaitRAMDisks(0)
	}
}

func (n *node) wantDoctorToReport(databases ...string) {
	n.t.Helper()
	report := pgtest.Finish(n.t, n.pgtempest("doctor")).Stdout
	words := strings.Join(strings.Fields(report), " ")
	for _, database := range databases {
		if !strings.Contains(words, "temp tables of database "+database+" go to disk") {
			n.t.Errorf("doctor on %s does not miss the RAM disk of %s:\n%s", n.name, database, report)
		}
	}
}

func TestTwentyFailoversInARow(t *testing.T) {
	c := startPreparedCluster(t)
	for round := range 20 {
		c.failOver()
		c.wantTempTablesInRAM("erp")
		c.awaitRewind()
		c.standby.awaitRAMDisks(1)
		t.Logf("failover %d, to %s", round+1, c.primary.name)
	}
}
