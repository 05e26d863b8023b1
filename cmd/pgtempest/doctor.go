package main

import (
	"context"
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

// diagnosisTime gives steady rates, and is past the time that a monitor leaves to its quick sections.
const diagnosisTime = 4 * time.Second

// examine takes a snapshot with all that the rules need.
func (o *options) examine(ctx context.Context, choice connect.Choice) (pgstat.Snapshot, error) {
	if choice.Trouble == nil && isTerminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "Watching the server for %s...\n", diagnosisTime)
	}
	config := o.monitorConfig(choice)
	config.Thorough = true
	return take(ctx, choice, config, diagnosisTime)
}
