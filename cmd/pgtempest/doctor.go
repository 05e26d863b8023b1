package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/pgstat"
)

func newDoctorCommand(o *options) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [URI]",
		Short: "Say what is wrong, worst first, and what will help",
		Long: `Doctor watches the server for a few seconds, scans any large catalog once, and prints each finding
with its evidence and its remedy. It changes nothing, and exits 0 whatever it finds.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.accept(args); err != nil {
				return err
			}
			choices, err := o.resolve(cmd.Context(), watchPatience)
			if err != nil {
				return err
			}
			snapshot, err := o.examine(cmd.Context(), choices.All[0])
			if err != nil {
				return err
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), newDoctorDocument(snapshot))
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), doctorText(snapshot))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// examine takes a snapshot with all that the rules need. It fails only if nothing at all can be read.
func (o *options) examine(ctx context.Context, choice connect.Choice) (pgstat.Snapshot, error) {
	const watch = 4 * time.Second
	if choice.Trouble == nil && isTerminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "Watching the server for %s...\n", watch)
	}
	config := o.monitorConfig(choice)
	config.Thorough = true
	snapshot, err := pgstat.Take(ctx, config, watch)
	if err == nil && !snapshot.Server.Known() && !snapshot.TempFiles.Known() {
		if err = choice.Trouble; err == nil {
			err = errors.New(snapshot.Server.Problem)
		}
	}
	return snapshot, err
}
