//go:build ha

package ha

import (
	"fmt"
	"syscall"
	"testing"
)

// The backup is from before crm was added, so each restore removes that mount point.
func TestRebuildsAndRestores(t *testing.T) {
	c := startPreparedCluster(t)
	c.primary.shell("pgbackrest backup --type=full")
	c.standby.prepareAsStandby(c.flagsForStandbys("crm"))
	c.primary.want(c.primary.pgtempest("setup -d crm --size 16M --standbys-ready --yes"), 0, "Done")
	c.awaitReplication()

	n := c.standby
	empty := fmt.Sprintf("find %s %s -mindepth 1 -delete", c.dataDir(), c.location())
	full, delta := "pgbackrest --stanza=main restore --type=standby", "pgbackrest --stanza=main restore --type=standby --delta"
	awaitRejoin := func() {
		t.Helper()
		c.awaitReplication()
		n.awaitRAMDisks(2)
	}

	t.Log("with a follower: reinit, a delta restore and a full one")
	c.reinit()
	n.patroni.await("replica has been created using basebackup")
	awaitRejoin()
	for _, restore := range []string{delta, empty + "; " + full} {
		n.stopPatroni()
		n.awaitRAMDisks(0)
		n.shell(restore)
		n.startPatroni()
		awaitRejoin()
	}

	t.Log("by hand: a reinit that is stuck")
	n.follower.end(syscall.SIGTERM)
	c.reinit()
	n.patroni.await("exists but is not empty")
	n.want(n.pgtempest("undo --yes"), 1, "run pgtempest unmount")
	n.want(n.pgtempest("unmount --yes"), 0, "Done")
	n.patroni.await("replica has been created using basebackup")
	c.awaitReplication()
	n.want(n.pgtempest("mount --yes"), 0, "Done")
	awaitRejoin()

	t.Log("by hand: a delta restore, a base backup, and a full restore that is refused at first")
	byHand := func(line string) {
		t.Helper()
		n.want(n.pgtempest("unmount --yes"), 0, "Done")
		n.shell(line)
		n.want(n.pgtempest("mount --yes"), 0, "Done")
	}
	n.stopPatroni()
	byHand(delta)
	byHand(fmt.Sprintf("%s; pg_basebackup -D %s -h %s/pg -p %d -R --checkpoint=fast --no-sync",
		empty, c.dataDir(), c.primary.dir, c.primary.port))
	n.want(n.asServer("sh", "-c", empty), 1, "busy")
	const pathNotEmpty = 40
	n.want(n.asServer("sh", "-c", full), pathNotEmpty, "contains files")
	byHand(empty + "; " + full)
	n.startPatroni()
	awaitRejoin()
	c.switchOver()
	c.wantTempTablesInRAM("erp", "crm")

	t.Log("a restore to a fresh host")
	c.standby.stopPatroni()
	c.standby = c.addNode("three")
	c.stopStorm()
	c.startStorm() // so that it knows the new host
	c.standby.shell(full)
	c.standby.startPatroni()
	c.awaitReplication()
	c.standby.wantDoctorToReport("erp", "crm")
	c.standby.prepareAsStandby("")
	c.switchOver()
	c.wantTempTablesInRAM("erp", "crm")
}

func (c *cluster) reinit() {
	// Patroni may try pg_basebackup before the mount point is gone. It tries again.
	c.expected = "exists but is not empty"
	c.standby.patroni.skipLog()
	c.primary.want(c.primary.asServer("patronictl", "reinit", "--force", "main", c.standby.name), 0, "Success")
}
