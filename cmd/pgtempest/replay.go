package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/tty"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/ui"
)

func newReplayCommand(o *options) *cobra.Command {
	var config ui.ReplayConfig
	cmd := &cobra.Command{
		Use:   "replay [DIRECTORY]",
		Short: "Show the console on recorded history",
		Long: "Replay shows what watch and the console have recorded in the state directory, or in a copy of it " +
			"from another machine. It needs no server. " +
			"It opens the recording that was written last, of those that -h, -p and -d allow; press d for another.",
		Example: "  pgtempest replay --at 03:10\n  pgtempest replay --at '2h ago' ./history-from-db1",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return usageError(errors.New("replay takes one directory: quote a time that has spaces, as in --at '2h ago'"))
			}
			config.Dir, config.ASCII, config.NoMouse = append(args, o.stateDir)[0], o.ascii, o.noMouse
			named, err := o.connection.Parse()
			if err != nil {
				return usageError(err)
			}
			if config.First, err = chooseRecording(config.Dir, named); err != nil {
				return err
			}
			err = ui.Replay(cmd.Context(), config)
			if errors.Is(err, tty.ErrNone) || errors.Is(err, tty.ErrDumb) {
				return usageError(err)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&config.At, "at", "", "the `time` to open on: 03:10, '2h ago' or RFC 3339 (default: the end)")
	return cmd
}

// chooseRecording says which one it took if another server may have been meant.
func chooseRecording(dir string, named connect.Config) (history.Choice, error) {
	chosen, err := history.Choose(dir, named)
	if errors.Is(err, history.ErrNoMatch) {
		return chosen, usageError(err)
	}
	if chosen.Doubt != "" {
		fmt.Fprintln(os.Stderr, plain.Text(chosen.Doubt))
	}
	return chosen, err
}
