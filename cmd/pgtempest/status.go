package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/connect"
	"github.com/pgtempest/pgtempest/internal/status"
	"github.com/pgtempest/pgtempest/pgstat"
)

func newStatusCommand(o *options) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [URI]",
		Short: "Print one snapshot",
		Long:  "Status watches the server for a second, to get rates, and prints what the console would show.",
		RunE: func(cmd *cobra.Command, args []string) error {
			snapshot, err := o.takeSnapshot(cmd.Context(), args, 1200*time.Millisecond)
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
	return cmd
}

// watchPatience is short because a monitor shows what it can of a server that does not answer.
const watchPatience = time.Second

// takeSnapshot watches the chosen database for a while.
func (o *options) takeSnapshot(ctx context.Context, args []string, watch time.Duration) (pgstat.Snapshot, error) {
	if err := o.accept(args); err != nil {
		return pgstat.Snapshot{}, err
	}
	choices, err := o.resolve(ctx, watchPatience)
	if err != nil {
		return pgstat.Snapshot{}, err
	}
	return take(ctx, choices.All[0], o.monitorConfig(choices.All[0]), watch)
}

// take fails only if nothing at all can be read.
func take(ctx context.Context, choice connect.Choice, config pgstat.Config, watch time.Duration) (pgstat.Snapshot, error) {
	snapshot, err := pgstat.Take(ctx, config, watch)
	if err == nil && !snapshot.Server.Known() && !snapshot.TempFiles.Known() {
		if err = choice.Trouble; err == nil {
			err = errors.New(snapshot.Server.Problem)
		}
	}
	return snapshot, err
}

func (o *options) monitorConfig(choice connect.Choice) pgstat.Config {
	return pgstat.Config{ConnString: choice.ConnString, Interval: o.refresh, Fstab: o.fstab, StateDir: o.stateDir}
}

func writeJSON[T any](w io.Writer, document T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
