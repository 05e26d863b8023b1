package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func newUndoCommand(o *options) *cobra.Command {
	var (
		plan recordFlags
		only []string
	)
	cmd := &cobra.Command{
		Use:   "undo [URI]",
		Short: "Move temp tables back to disk, and remove what setup made",
		Long: `Undo sends new temp tables back to disk, waits until the RAM disks are empty, and removes all
that setup made or took over, for every database of the server, whatever -d says. With --only,
it does so for one database. It shows its plan first.

If sessions keep their temp tables, as pooled ones do, it names them, leaves the mount and exits 1.
Run it again once they have reconnected. It ends no session unless you give --recycle.

If the cluster has been dropped, undo removes what its setup has left on the host.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(only) > 1 || slices.Contains(only, "") {
				return usageError(errors.New("--only takes the name of one database: run undo once for each"))
			}
			which, err := plan.selection(o, args)
			if err != nil {
				return err
			}
			leftovers, server, err := ramdisk.PlanUndoDropped(cmd.Context(), plan.hostTarget(o), which)
			switch {
			case leftovers != nil && len(only) == 1:
				return usageError(errors.New("the cluster no longer exists, so no database can stay in RAM: leave out --only"))
			case leftovers != nil || err != nil:
				return plan.carryOut(cmd.Context(), leftovers, err)
			case server != nil && which.DataDir != "":
				o.connection.Host, o.connection.Port = cmp.Or(server.SocketDir, "localhost"), fmt.Sprint(server.Port)
			case which.DataDir != "":
				return fmt.Errorf("the server in %s takes no connections now: run undo once it does", which.DataDir)
			}
			target, _, err := plan.target(cmd.Context(), o, nil)
			if err != nil {
				return err
			}
			if len(only) == 1 {
				plan.command = "undo --only " + quote.Shell(only[0])
				planned, err := ramdisk.PlanUndoOnly(cmd.Context(), target, only[0])
				return plan.carryOut(cmd.Context(), planned, err)
			}
			planned, err := ramdisk.PlanUndo(cmd.Context(), target)
			return plan.carryOut(cmd.Context(), planned, err)
		},
	}
	cmd.Flags().StringArrayVar(&only, "only", nil, "move only this `database` back, and leave the others in RAM")
	plan.register(cmd)
	plan.offerRecycling(cmd)
	return cmd
}
