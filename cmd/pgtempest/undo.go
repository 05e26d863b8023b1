package main

import "github.com/spf13/cobra"

func newUndoCommand(o *options) *cobra.Command {
	var plan planFlags
	cmd := &cobra.Command{
		Use:   "undo [URI]",
		Short: "Move temp tables back to disk, and remove what setup made",
		Long: `Undo sends new temp tables back to disk, waits until the RAM disks are empty, and removes all
that setup made or took over, for every database of the server. It shows its plan first.

It never ends a session. If some keep their temp tables, as pooled ones do, it names them, leaves
the mount and exits 1. Run it again once they have reconnected.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			target, _, err := plan.target(cmd.Context(), o, args)
			if err != nil {
				return err
			}
			planned, err := target.PlanUndo(cmd.Context())
			return plan.carryOut(cmd.Context(), planned, err)
		},
	}
	plan.register(cmd)
	return cmd
}
