package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/output/doctor"
)

func newDoctorCommand(o *options) *cobra.Command {
	var asJSON bool
	l := thoroughLook
	cmd := &cobra.Command{
		Use:   "doctor [URI]",
		Short: "Say what is wrong, worst first, and what will help",
		Long: `Doctor says what costs the server most, who causes it, and what a cure would gain. It watches for a few
seconds, and for up to 45 if the load comes and goes and there is no history. It changes nothing, and exits 0 whatever it finds.

With no database named, it checks every database of the server.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if l.least < 2*time.Second || l.least > time.Hour {
				return usageError(fmt.Errorf("--for %s is out of range: give from 2s to 1h, or leave history to pgtempest watch", l.least))
			}
			if cmd.Flags().Changed("for") {
				l.most = l.least
			}
			choices, err := o.find(cmd.Context(), args)
			if err != nil {
				return err
			}
			snapshot, findings, err := o.examine(cmd.Context(), choices, l)
			if err != nil {
				return err
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), doctor.Document(snapshot, findings))
			}
			ledger := o.historyPlace(cmd.Context(), choices).Proof()
			_, err = fmt.Fprint(cmd.OutOrStdout(), doctor.Text(snapshot, findings, ledger.Rows()))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().Var((*seconds)(&l.least), "for", "watch for exactly this long")
	return cmd
}
