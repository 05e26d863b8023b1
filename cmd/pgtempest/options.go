package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// options are the flags that every command takes.
type options struct {
	connection connect.Flags
	databases  []string // every -d; as in psql, the last one is connected to
	noPassword bool
	fstab      string
	stateDir   string
	refresh    time.Duration
	readOnly   bool
	ascii      bool
	noMouse    bool
}

func (o *options) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.Bool("help", false, "show this help") // declared here so that -h is left for the host
	flags.StringVarP(&o.connection.Host, "host", "h", "", "server host or socket directory (default: the busiest local server)")
	flags.StringVarP(&o.connection.Port, "port", "p", "", "server port")
	flags.StringVarP(&o.connection.User, "username", "U", "", "role to connect as (default for root: the server's own account)")
	flags.VarP(databaseFlag{o}, "dbname", "d", "database name, URI or connection string (default: watch all, set up the busiest)")
	flags.BoolVarP(&o.noPassword, "no-password", "w", false, "never ask for a password")
	flags.BoolVarP(&o.connection.AskPassword, "password", "W", false, "ask for a password")
	flags.StringVar(&o.fstab, "fstab", "/etc/fstab", "the `file` that lists mounts for the next boot")
	flags.StringVar(&o.stateDir, "state-dir", defaultStateDir(), "the `directory` for the journal and history")
	o.refresh = time.Second
	flags.Var((*seconds)(&o.refresh), "refresh", "time between readings")
	flags.BoolVar(&o.readOnly, "read-only", false, "refuse every change to the server and the host")
	flags.BoolVar(&o.noMouse, "no-mouse", false, "leave the mouse to the terminal, for copying text")
	flags.BoolVar(&o.ascii, "ascii", false, "draw with ASCII only (default: when the locale is not UTF-8)")
}

type databaseFlag struct{ *options }

func (f databaseFlag) String() string { return f.connection.Database }
func (databaseFlag) Type() string     { return "string" }

func (f databaseFlag) Set(name string) error {
	f.connection.Database, f.databases = name, append(f.databases, name)
	return nil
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

// accept checks the flags, and like psql takes a database and a role that are given without -d and -U.
func (o *options) accept(positional []string) error {
	const fastest, slowest = 100 * time.Millisecond, time.Hour
	switch {
	case o.refresh < fastest || o.refresh > slowest:
		return usageError(fmt.Errorf("--refresh %s is out of range: choose from %s to 1h", o.refresh, fastest))
	case o.noPassword && o.connection.AskPassword:
		return usageError(errors.New("-w and -W contradict each other: give one of them"))
	}
	for _, place := range []*string{&o.connection.Database, &o.connection.User} {
		if *place == "" && len(positional) > 0 {
			*place, positional = positional[0], positional[1:]
		}
	}
	if len(positional) > 0 {
		return usageError(errors.New("there are too many arguments: give at most a database and a role, and see --help for the commands"))
	}
	return nil
}

// connectFlags adds the password prompt, if one may be shown.
func (o *options) connectFlags() (connect.Flags, error) {
	flags := o.connection
	if !o.noPassword && isTerminal(os.Stdin) {
		flags.Prompt = promptPassword
	} else if flags.AskPassword {
		return flags, usageError(errors.New("-W needs a terminal: put the password in ~/.pgpass"))
	}
	return flags, nil
}

// resolve finds the databases within reach. A server that does not answer in time is listed with its Trouble.
func (o *options) resolve(ctx context.Context, timeout time.Duration) (connect.Choices, error) {
	flags, err := o.connectFlags()
	if err != nil {
		return connect.Choices{}, err
	}
	return connect.Resolve(ctx, flags, timeout)
}

// find is for a command that only watches: it accepts the arguments, and does not wait long for a server.
func (o *options) find(ctx context.Context, args []string) (connect.Choices, error) {
	if err := o.accept(args); err != nil {
		return connect.Choices{}, err
	}
	return o.resolve(ctx, monitorConnectTimeout)
}

// refuseIfReadOnly stops a command that changes or loads the server.
func (o *options) refuseIfReadOnly(command string) error {
	if !o.readOnly {
		return nil
	}
	return &exitError{exitRefused, fmt.Errorf("--read-only forbids %s: run it again without that flag", command)}
}
