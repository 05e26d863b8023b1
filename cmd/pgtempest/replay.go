package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/history"
	"github.com/pgtempest/pgtempest/ui"
)

func newReplayCommand(o *options) *cobra.Command {
	var config ui.ReplayConfig
	cmd := &cobra.Command{
		Use:   "replay [DIRECTORY]",
		Short: "Show the console on recorded history",
		Long: "Replay shows what watch and the console have recorded in the state directory, or in a copy of it " +
			"from another machine. It needs no server. It opens the recording that was written last; press d for another.",
		Example: "  pgtempest replay --at 03:10\n  pgtempest replay --at '2h ago' ./history-from-db1",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) > 1 {
				return usageError(errors.New("replay takes one directory: quote a time that has spaces, as in --at '2h ago'"))
			}
			dir := append(args, o.stateDir)[0]
			if config.Recordings, err = history.List(dir); err != nil {
				return err
			}
			if len(config.Recordings) == 0 {
				return fmt.Errorf("nothing is recorded in %s: run pgtempest watch or the console first", dir)
			}
			config.ASCII = o.ascii
			return ui.Replay(cmd.Context(), config)
		},
	}
	cmd.Flags().StringVar(&config.At, "at", "", "the `time` to open on: 03:10, '2h ago' or RFC 3339 (default: the end)")
	return cmd
}
