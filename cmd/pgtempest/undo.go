package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

func newUndoCommand(o *options) *cobra.Command {
	var (
		plan planFlags
		only []string
	)
	cmd := &cobra.Command{
		Use:   "undo [URI]",
		Short: "Move temp tables back to disk, and remove what setup made",
		Long: `Undo sends new temp tables back to disk, waits until the RAM disks are empty, and removes all
that setup made or took over, for every database of the server, whatever -d says. With --only,
it does so for one database. It shows its plan first.

If sessions keep their temp tables, as pooled ones do, it names them, leaves the mount and exits 1.
Run it again once they have reconnected. It ends no session unless you give --recycle.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(only) > 1 || slices.Contains(only, "") {
				return usageError(errors.New("--only takes the name of one database: run undo once for each"))
			}
			target, _, err := plan.target(cmd.Context(), o, args)
			if err != nil {
				return suggestUnmount(o, err)
			}
			if len(only) == 1 {
				plan.command = "undo --only " + quote.Shell(only[0])
				planned, err := target.PlanUndoOnly(cmd.Context(), only[0])
				return plan.carryOut(cmd.Context(), planned, err)
			}
			planned, err := target.PlanUndo(cmd.Context())
			return plan.carryOut(cmd.Context(), planned, err)
		},
	}
	cmd.Flags().StringArrayVar(&only, "only", nil, "move only this `database` back, and leave the others in RAM")
	plan.register(cmd)
	plan.offerRecycling(cmd)
	return cmd
}

// suggestUnmount is for an operator whose server is down, and who wants a RAM disk out of a tool's way.
func suggestUnmount(o *options, err error) error {
	noServer := errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
	if setups, _ := state.Dir(o.stateDir).Setups(); !noServer || len(setups) == 0 { // with no readable record, unmount cannot help
		return err
	}
	return fmt.Errorf("%w\nUndo needs a running server. If a RAM disk is in the way of a rewind, rebuild or restore, run pgtempest unmount, which needs none", err)
}
