package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/provision"
)

func newMountCommand(o *options) *cobra.Command {
	return withRecordedPlan(o, provision.Target.PlanMount, &cobra.Command{
		Use:   "mount",
		Short: "Mount the RAM disks again after a rewind, rebuild or restore",
		Long: `Mount mounts the RAM disks that setup recorded on this host, and makes the directories that they need. ` +
			`It needs no connection, and shows its plan first. If several servers are set up, name one with -p.

Run it after a rewind, rebuild or restore, before you start the server. It also works on a running standby. ` +
			`On a running primary it refuses if temp tables are on the disk already: run setup then.`,
		Example: "  sudo pgtempest mount --yes",
	})
}

// withRecordedPlan completes a command that plans from the setup record alone, with no connection.
func withRecordedPlan(o *options, makePlan func(provision.Target, context.Context, uint16) (*provision.Plan, error), cmd *cobra.Command) *cobra.Command {
	var flags planFlags
	flags.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flags.check(o, args); err != nil {
			return err
		}
		if _, err := connect.AddressOf(connStringIn(o.connection)); err != nil {
			return usageError(err)
		}
		plan, err := makePlan(flags.hostTarget(o), cmd.Context(), namedPort(o.connection))
		return flags.carryOut(cmd.Context(), plan, err)
	}
	return cmd
}
