package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

func newProfileCommand(o *options) *cobra.Command {
	var asJSON bool
	length := cpuprofile.DefaultLength
	cmd := &cobra.Command{
		Use:   "profile [URI]",
		Short: "Show where the server's CPU goes",
		Long: "Profile samples the server's processes for a few seconds. It splits their CPU into file system, tmpfs, catalog work, " +
			"cache invalidation, locks, temp-buffer scans, WAL writes and the rest, and names the cure for each. It changes nothing.\n\n" +
			"Run it on the database host. Without root it gives only user and kernel time. Ctrl-C ends it early, and prints what it has.",
		Example: "  sudo pgtempest profile\n  sudo pgtempest profile --for 30s --json",
		RunE: func(cmd *cobra.Command, args []string) error {
			if length < time.Second || length > 5*time.Minute {
				return usageError(fmt.Errorf("--for %s is out of range: choose from 1s to 5m", length))
			}
			taken, err := o.takeProfile(cmd, args, length)
			switch {
			case err != nil && cmd.Context().Err() != nil:
				return errors.New("stopped before the first sample")
			case err != nil:
				return err
			case asJSON:
				return writeJSON(cmd.OutOrStdout(), profile.Document(taken))
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), profile.Text(taken))
			return err
		},
	}
	cmd.Flags().Var((*seconds)(&length), "for", "how long to sample, from 1s to 5m")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (o *options) takeProfile(cmd *cobra.Command, args []string, length time.Duration) (cpuprofile.Profile, error) {
	choices, err := o.find(cmd.Context(), args)
	if err != nil {
		return cpuprofile.Profile{}, err
	}
	chosen := choices.All[0]
	if choices.GuessedServer || isTerminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "Sampling the server on port %d for %s...\n", chosen.Port, length)
	}
	return cpuprofile.Take(cmd.Context(), chosen.Config, length)
}
