package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/lab/demo"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/tty"
	"github.com/pgtempest/pgtempest/ui"
)

func newDemoCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Open the console on a test cluster with a heavy temp-table load",
		Long: "Demo starts a PostgreSQL cluster and an application that makes many temp tables, and opens the console on them. " +
			"The wizard makes real changes there, in a private mount namespace with its own fstab. " +
			"No other server or mount is touched, and nothing stays afterwards. It does not need root.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(errors.New("demo makes its own server: leave out the database"))
			}
			if err := errors.Join(o.accept(nil), tty.Check()); err != nil {
				return usageError(err)
			}
			if sandbox.Isolated() {
				return runDemo(cmd.Context(), o, "")
			}
			restoreTerminal := tty.Remember()
			code, err := sandbox.Rerun()
			if err != nil {
				return runDemo(cmd.Context(), o, "This demo can watch but not mount: "+err.Error())
			}
			restoreTerminal() // in case it was killed
			sandbox.Sweep(sandbox.DefaultParent)
			if code != 0 {
				return &exitError{code: code}
			}
			return nil
		},
	}
}

func runDemo(ctx context.Context, o *options, cannotMount string) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	fmt.Fprintln(os.Stderr, "Starting a throwaway PostgreSQL cluster...")
	scene, err := demo.Start(ctx)
	if err != nil {
		return err
	}
	defer scene.Stop()

	config := o.consoleConfig()
	server, err := connect.Parse(scene.ConnString)
	if err != nil {
		return err
	}
	config.Choices = []ui.Choice{{Server: server}}
	config.Fstab, config.StateDir, config.Notice = scene.Fstab, scene.StateDir, cannotMount
	// Without a namespace, a mount would be the machine's own.
	config.ReadOnly = config.ReadOnly || cannotMount != ""
	return ui.Run(ctx, config)
}
