package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/connect"
)

// options are the flags that every command takes.
type options struct {
	connection connect.Flags
	noPassword bool
	fstab      string
	stateDir   string
	refresh    time.Duration
	readOnly   bool
	ascii      bool
}

func (o *options) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.Bool("help", false, "show this help") // declared here so that -h is left for the host
	flags.StringVarP(&o.connection.Host, "host", "h", "", "server host or socket directory (default: the busiest local server)")
	flags.StringVarP(&o.connection.Port, "port", "p", "", "server port")
	flags.StringVarP(&o.connection.User, "username", "U", "", "role to connect as (default for root: the server's own account)")
	flags.StringVarP(&o.connection.Database, "dbname", "d", "", "database name, URI or connection string (default: the busiest)")
	flags.BoolVarP(&o.noPassword, "no-password", "w", false, "never ask for a password")
	flags.BoolVarP(&o.connection.AskPassword, "password", "W", false, "ask for a password")
	flags.StringVar(&o.fstab, "fstab", "/etc/fstab", "the `file` that lists mounts for the next boot")
	flags.StringVar(&o.stateDir, "state-dir", defaultStateDir(), "the `directory` for the journal and history")
	o.refresh = time.Second
	flags.Var((*seconds)(&o.refresh), "refresh", "time between readings")
	flags.BoolVar(&o.readOnly, "read-only", false, "refuse every change to the server and the host")
	flags.BoolVar(&o.ascii, "ascii", false, "draw with ASCII only (default: when the locale is not UTF-8)")
}

func defaultStateDir() string {
	if os.Geteuid() == 0 {
		return "/var/lib/pgtempest"
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "pgtempest")
	}
	home, _ := os.UserHomeDir() // with no home, the path is relative to the working directory
	return filepath.Join(home, ".local/state/pgtempest")
}

// accept checks the flags, and takes a database or URI given without -d.
func (o *options) accept(positional []string) error {
	const fastest, slowest = 100 * time.Millisecond, time.Hour
	switch {
	case o.refresh < fastest || o.refresh > slowest:
		return usageError(fmt.Errorf("--refresh %s is out of range: choose from %s to 1h", o.refresh, fastest))
	case o.noPassword && o.connection.AskPassword:
		return usageError(errors.New("-w and -W contradict each other: give one of them"))
	case len(positional) > 1, len(positional) == 1 && o.connection.Database != "":
		return usageError(errors.New("more than one database is named: give one name or URI, and see --help for the commands"))
	case len(positional) == 1:
		o.connection.Database = positional[0]
	}
	return nil
}

// resolve finds the databases within reach. A server that stays silent for
// longer than patience is among them, with its Trouble.
func (o *options) resolve(ctx context.Context, patience time.Duration) (connect.Choices, error) {
	flags := o.connection
	if !o.noPassword && isTerminal(os.Stdin) {
		flags.Prompt = promptPassword
	} else if flags.AskPassword {
		return connect.Choices{}, usageError(errors.New("-W needs a terminal: put the password in ~/.pgpass"))
	}
	return connect.Resolve(ctx, flags, patience)
}

// refuseIfReadOnly stops a command that changes or loads the server.
func (o *options) refuseIfReadOnly(command string) error {
	if !o.readOnly {
		return nil
	}
	return &exitError{exitRefused, fmt.Errorf("--read-only forbids %s: run it again without that flag", command)}
}
