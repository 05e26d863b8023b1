package main

import (
	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func newUnmountCommand(o *options) *cobra.Command {
	return withRecordedPlan(o, ramdisk.PlanUnmount, &cobra.Command{
		Use:   "unmount",
		Short: "Unmount the RAM disks of a stopped server, before a rewind, rebuild or restore",
		Long: `Unmount unmounts the RAM disks that setup recorded on this host. pg_rewind, pg_basebackup and backup tools ` +
			`cannot remove a mount point, so run it before them, and run mount afterwards. The setup itself stays.

It needs no connection, and shows its plan first. It exits 3 if the server is running, or if a RAM disk ` +
			`holds data of permanent tables. If several servers are set up, name one with -p or -D.`,
		Example: "  sudo pgtempest unmount --yes",
	})
}
