package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/output/report"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/watch/history"
)

func newReportCommand(o *options) *cobra.Command {
	var from, to, file string
	cmd := &cobra.Command{
		Use:   "report [URI]",
		Short: "Write what happened, for a ticket or for the application's developers",
		Long: `Report writes the verdict, a timeline, charts, the databases, applications and statements responsible,
and what the application should change. It holds no value from any statement.

With no time given, it examines the server now, and adds the last hour of history.
With --from or --to it reads only history, and needs no server.`,
		Example: "  sudo pgtempest report\n  sudo pgtempest report --from 'yesterday 22:00' --to 06:00 -o night.html",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := o.accept(args); err != nil {
			return err
		}
		toFile := file != "" && file != "-"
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
	cmd.Flags().StringVarP(&file, "output", "o", "", "the `file` to write: HTML if it ends in .html (default: text on stdout)")
	return cmd
}

func (o *options) reportOfNow(ctx context.Context) (report.Document, error) {
	choices, err := o.resolve(ctx, monitorConnectTimeout)
	if err != nil {
		return report.Document{}, err
	}
	var sampling errgroup.Group
	var taken cpuprofile.Profile
	sampling.Go(func() (err error) {
		taken, err = cpuprofile.Take(ctx, choices.All[0].Config, diagnosisTime)
		return err
	})
	now, findings, err := o.examine(ctx, choices, thoroughLook)
	whyNoProfile := sampling.Wait()
	if err != nil {
		return report.Document{}, err
	}
	recording, _ := o.historyPlace(ctx, choices).Open() // the report then has no timeline and no charts
	extras := report.Extras{Now: &now, NowFindings: findings, Ledger: recording.Proof(), WhyNoProfile: taken.WhyUnknown}
	if whyNoProfile != nil {
		extras.WhyNoProfile = whyNoProfile.Error()
	} else if taken.WhyUnknown == "" {
		extras.Ledger.Merge(proof.Ledger{Profiles: []proof.Profile{proof.ProfileOf(taken, now.TakenAt, len(now.RAMDisks.Value) > 0)}})
	}
	from := recording.Since(now.TakenAt.Add(-time.Hour), now.TakenAt.Add(-diagnosisTime))
	period, _ := recording.Period(ctx, state.Dir(o.stateDir), from, now.TakenAt, onlyDatabase(choices))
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
	return history.PlaceOf(ctx, o.stateDir, choices.All[0].Config, onlyDatabase(choices))
}

func onlyDatabase(choices connect.Choices) string {
	if choices.GuessedDatabase {
		return ""
	}
	return choices.All[0].Database
}
