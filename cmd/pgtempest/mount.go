package main

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func newMountCommand(o *options) *cobra.Command {
	return withRecordedPlan(o, ramdisk.PlanMount, &cobra.Command{
		Use:   "mount",
		Short: "Afterwards: mount the RAM disks again",
		Long: `Mount mounts the RAM disks that setup recorded on this host, and makes the directories that they need. ` +
			`It needs no connection, and shows its plan first. If several servers are set up, name one with -p or -D.

Run it after a rewind, rebuild or restore, before you start the server. It also works on a running standby. ` +
			`On a running primary it refuses if temp tables are on the disk already: run setup then.`,
		Example: "  sudo pgtempest mount --yes",
	})
}

func newUnmountCommand(o *options) *cobra.Command {
	return withRecordedPlan(o, ramdisk.PlanUnmount, &cobra.Command{
		Use:   "unmount",
		Short: "Before: unmount the RAM disks of the stopped server",
		Long: `Unmount unmounts the RAM disks that setup recorded on this host. pg_rewind, pg_basebackup and backup tools ` +
			`cannot remove a mount point, so run it before them, and run mount afterwards. The setup itself stays.

It needs no connection, and shows its plan first. It exits 3 if the server is running, or if a RAM disk ` +
			`holds data of permanent tables. If several servers are set up, name one with -p or -D.`,
		Example: "  sudo pgtempest unmount --yes",
	})
}

type recordedPlanner func(context.Context, provision.Target, ramdisk.Selection) (*provision.Plan, error)

// withRecordedPlan completes a command that plans from the setup record alone, with no connection.
func withRecordedPlan(o *options, makePlan recordedPlanner, cmd *cobra.Command) *cobra.Command {
	var flags recordFlags
	flags.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		which, err := flags.selection(o, args)
		if err != nil {
			return err
		}
		plan, err := makePlan(cmd.Context(), flags.hostTarget(o), which)
		return flags.carryOut(cmd.Context(), plan, err)
	}
	return cmd
}

// recordFlags are those of a command that can act on a server that is down or gone.
type recordFlags struct {
	planFlags
	dataDir string
}

func (f *recordFlags) register(cmd *cobra.Command) {
	f.planFlags.register(cmd)
	cmd.Flags().StringVarP(&f.dataDir, "data-dir", "D", "", "name the server by its data `directory`, which may be gone")
}

func (f *recordFlags) selection(o *options, args []string) (which ramdisk.Selection, err error) {
	if err := f.check(o, args); err != nil {
		return which, err
	}
	if which.Address, err = o.connection.Parse(); err != nil {
		return which, usageError(err)
	}
	if f.dataDir != "" {
		which.DataDir, err = filepath.Abs(f.dataDir)
	}
	return which, err
}
