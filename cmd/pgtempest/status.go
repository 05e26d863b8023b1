package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/output/status"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

// statusTime is just long enough for rates.
const statusTime = 1200 * time.Millisecond

// churnIsUnsteady holds until churn, if there is any, is the mean of as long a time as in the console.
func churnIsUnsteady(s *pgstat.Snapshot) bool {
	for d := range s.Watched() {
		if d.Churn.OrZero() != (pgstat.Churn{}) {
			return s.WatchedFor < pgstat.ChurnTime+statusTime/2
		}
	}
	return false
}

func newStatusCommand(o *options) *cobra.Command {
	var asJSON bool
	var pid int32
	cmd := &cobra.Command{
		Use:   "status [URI]",
		Long:  "Status watches the server for a second, or for five if temp tables come and go, and prints what the console would show.",
		Short: "Print temp tables, spills, waits and sessions as they are now",
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("pid") {
				return o.printSession(cmd, args, pid, asJSON)
			}
			snapshot, err := o.takeStatus(cmd.Context(), args)
			if err != nil {
				return err
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), status.Document(snapshot))
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), status.Text(snapshot))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().Int32Var(&pid, "pid", 0, "print only the session with this `pid`, with each of its temp tables")
	return cmd
}

func (o *options) printSession(cmd *cobra.Command, args []string, pid int32, asJSON bool) error {
	if pid <= 0 {
		return usageError(fmt.Errorf("--pid %d names no session: take one from pgtempest status", pid))
	}
	if err := o.accept(args); err != nil {
		return err
	}
	choices, err := o.resolve(cmd.Context(), monitorConnectTimeout)
	if err != nil {
		return err
	}
	snapshot, tables, err := monitor.TakeSession(cmd.Context(), o.monitorConfig(choices), statusTime, churnIsUnsteady, pid)
	switch {
	case err != nil:
		return err
	case asJSON:
		return writeJSON(cmd.OutOrStdout(), status.SessionDocument(snapshot, tables))
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), status.SessionText(snapshot, tables))
	return err
}
