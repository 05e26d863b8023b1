package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newRootCommand() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:           "pgtempest [URI]",
		Short:         "See what temp tables cost a PostgreSQL server, and move them to RAM",
		Args:          cobra.ArbitraryArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	o.register(root)
	root.AddCommand(newSetupCommand(&o), newUndoCommand(&o))
	root.AddCommand(
		newStatusCommand(&o), newDoctorCommand(&o), newFixCommand(&o), newBenchCommand(&o), newWatchCommand(&o), newCheckCommand(&o),
	)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageError(fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath()))
	})
	return root
}
