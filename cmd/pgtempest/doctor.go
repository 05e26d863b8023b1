package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/doctor"
)

func newDoctorCommand(o *options) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [URI]",
		Short: "Say what is wrong, worst first, and what will help",
		Long: `Doctor watches the server for a few seconds, scans any large catalog once, and prints each finding
with its evidence and its remedy. It changes nothing, and exits 0 whatever it finds.

With no database named, it checks every database of the server.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.accept(args); err != nil {
				return err
			}
			choices, err := o.resolve(cmd.Context(), monitorConnectTimeout)
			if err != nil {
				return err
			}
			snapshot, err := o.examine(cmd.Context(), choices)
			if err != nil {
				return err
			}
			findings := diagnose.Findings(snapshot)
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), doctor.Document(snapshot, findings))
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), doctor.Text(snapshot, findings))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
