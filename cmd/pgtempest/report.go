package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/output/report"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/watch/history"
)

func newReportCommand(o *options) *cobra.Command {
	var from, to, file string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "report [URI]",
		Short: "Write what happened, for a manager or the application's vendor",
		Long: `Report says what cost the server most, who caused it, what was done, and whether that paid.
Advice, spills, a timeline and the statements follow. It holds no value from any statement.

With no time given, it examines the server now, and adds the last hour of history.
With --from or --to it reads only history, and needs no server.`,
		Example: "  sudo pgtempest report\n  sudo pgtempest report --from 'yesterday 22:00' --to 06:00 -o night.html",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := o.accept(args); err != nil {
			return err
		}
		toFile := file != "" && file != "-"
		if toFile && asJSON && filepath.Ext(file) != ".json" {
			return usageError(errors.New("--json with -o needs a file name that ends in .json"))
		}
		if toFile {
			if file, err = report.Path(file); err != nil {
				return usageError(err)
			}
		}
		var document report.Document
		if cmd.Flags().Changed("from") || cmd.Flags().Changed("to") {
			document, err = o.reportOfRange(cmd.Context(), from, to)
		} else {
			document, err = o.reportOfNow(cmd.Context())
		}
		switch {
		case err != nil:
		case !toFile && asJSON:
			err = writeJSON(cmd.OutOrStdout(), document.Data)
		case !toFile:
			_, err = fmt.Fprint(cmd.OutOrStdout(), document.Text())
		default:
			if err = document.Save(file); err == nil {
				fmt.Fprintln(os.Stderr, "The report is in", plain.Line(file))
			}
		}
		return err
	}
	cmd.Flags().StringVar(&from, "from", "", "the `time` to begin at: 03:10, '2h ago' or RFC 3339 (default: the start of the recording)")
	cmd.Flags().StringVar(&to, "to", "", "the `time` to end at (default: the end of the recording)")
	cmd.Flags().StringVarP(&file, "output", "o", "", "the `file` to write: .html, .json, or else text (default: stdout)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (o *options) reportOfNow(ctx context.Context) (report.Document, error) {
	choices, err := o.resolve(ctx, monitorConnectTimeout)
	if err != nil {
		return report.Document{}, err
	}
	now, _, err := o.examine(ctx, choices, thoroughLook)
	if err != nil {
		return report.Document{}, err
	}
	place := o.historyPlace(ctx, choices)
	recording, _ := place.Open() // the report then has no timeline and no charts
	extras := report.Extras{Now: &now, Ledger: place.Proof()}
	from := recording.Since(now.TakenAt.Add(-time.Hour), now.TakenAt.Add(-diagnosisTime))
	period, _ := recording.Period(ctx, state.Dir(o.stateDir), from, now.TakenAt, onlyOf(choices, choices.All[0]))
	return period.Document(extras), ctx.Err()
}

func (o *options) reportOfRange(ctx context.Context, from, to string) (report.Document, error) {
	named, err := o.connection.Parse()
	if err != nil {
		return report.Document{}, usageError(err)
	}
	chosen, err := chooseRecording(o.stateDir, named)
	if err != nil {
		return report.Document{}, err
	}
	recording, err := history.Open(chosen.Dir)
	if err != nil {
		return report.Document{}, err
	}
	begin, end, err := recording.ParseRange(from, to, time.Now())
	if err != nil {
		return report.Document{}, usageError(err)
	}
	period, samples := recording.Period(ctx, state.Dir(o.stateDir), begin, end, named.NamedDatabase())
	if samples == 0 {
		return report.Document{}, fmt.Errorf("nothing was recorded from %s to %s: choose a longer time",
			begin.Format(time.DateTime), end.Format(time.DateTime))
	}
	return period.Document(report.Extras{Ledger: recording.Proof()}), ctx.Err()
}

// historyPlace is where a monitor of the first choice records.
func (o *options) historyPlace(ctx context.Context, choices connect.Choices) history.Place {
	return history.PlaceOf(ctx, o.stateDir, choices.All[0].Config, onlyOf(choices, choices.All[0]))
}
