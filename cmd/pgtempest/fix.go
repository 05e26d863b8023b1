package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/remedy"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func newFixCommand(o *options) *cobra.Command {
	var (
		plan   planFlags
		choice remedy.Options
		value  string
	)
	cmd := &cobra.Command{
		Use:   "fix ID [URI]",
		Short: "Carry out the remedy for one of doctor's findings",
		Long: `Fix looks at the server as doctor does, and plans the remedy for one finding. It shows its plan first.
With no database named, it acts on each one that has the finding. Afterwards it measures again, and
exits 1 if the remedy did not help.

It can vacuum or rewrite the catalogs, drop orphaned temp tables, end a session, and make, repair,
grant or grow a RAM disk. It can set work_mem or temp_buffers for a role in a database, and take that back.
Changes to the application or to cluster-wide settings are left to you.`,
		Example:   "  sudo pgtempest fix catalog-bloat --rewrite --dry-run\n  sudo pgtempest fix ram-disk-filling --pid 4121",
		ValidArgs: describedIDs(),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		switch {
		case len(args) == 0:
			return usageError(errors.New("fix needs the id of a finding: pgtempest doctor shows them"))
		case cmd.Flags().Changed("pid") && choice.PID <= 0:
			return usageError(fmt.Errorf("--pid %d names no session: take one from pgtempest doctor", choice.PID))
		}
		id := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(args[0])), "_", "-")
		if cmd.Flags().Changed("value") {
			bytes, err := units.ParseSize(value, 0)
			if err != nil {
				return usageError(fmt.Errorf("--value: %w", err))
			}
			choice.Value = bytes
		}
		if err := remedy.Check(id, choice); err != nil {
			return usageError(err)
		}
		target, choices, err := plan.target(ctx, o, args[1:])
		if err != nil {
			return err
		}
		choices.All[0].TakesLastSlot = true
		l := thoroughLook
		l.only = id
		if choice.Revert {
			l = look{effort: pgstat.Quick, only: id, quiet: true} // only to learn which database is meant
		}
		snapshot, _, err := o.examine(ctx, choices, l)
		if err != nil {
			return err
		}
		fix, err := remedy.Plan(ctx, target, snapshot, id, choice)
		if err != nil {
			return plan.carryOut(ctx, nil, err)
		}
		if len(fix.Steps) == 0 {
			fmt.Fprintf(os.Stderr, "%s.\n", plain.Line(fix.Title))
		}
		if choice.Recycle {
			plan.command = "fix " + id + " --recycle"
		}
		if choice.Revert {
			plan.command = "fix " + id + " --revert"
		}
		return plan.carryOut(ctx, fix, nil)
	}
	cmd.Flags().BoolVar(&choice.Rewrite, "rewrite", false,
		"for catalog-bloat: give the space back with VACUUM FULL, which blocks the database meanwhile")
	cmd.Flags().Int32Var(&choice.PID, "pid", 0, "end the session with this `pid`, in place of the usual remedy")
	cmd.Flags().BoolVar(&choice.Recycle, "recycle", false,
		"for role-on-disk: end the idle sessions whose temp tables are all empty, a few at a time")
	cmd.Flags().StringVar(&value, "value", "", "for spilling and temp-buffers: set this `size`, such as 64MB, in place of the proposal")
	cmd.Flags().BoolVar(&choice.Revert, "revert", false, "for spilling and temp-buffers: restore the settings that fix has changed")
	plan.register(cmd)
	return cmd
}

func describedIDs() (ids []cobra.Completion) {
	for _, id := range diagnose.IDs() {
		ids = append(ids, cobra.CompletionWithDesc(id, diagnose.Meaning(id)))
	}
	return ids
}
