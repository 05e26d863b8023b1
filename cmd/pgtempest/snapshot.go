package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
)

// monitorConnectTimeout is short because a monitor shows what it can of a server that does not answer.
const monitorConnectTimeout = time.Second

// takeSnapshot watches the named database, or else all of them, for a while.
func (o *options) takeSnapshot(ctx context.Context, args []string, watch time.Duration) (pgstat.Snapshot, error) {
	if err := o.accept(args); err != nil {
		return pgstat.Snapshot{}, err
	}
	choices, err := o.resolve(ctx, monitorConnectTimeout)
	if err != nil {
		return pgstat.Snapshot{}, err
	}
	return take(ctx, choices.All[0], o.monitorConfig(choices), watch)
}

// take watches for a while and returns a snapshot. It fails only if nothing at all can be read.
func take(ctx context.Context, choice connect.Choice, config pgstat.Config, watch time.Duration) (pgstat.Snapshot, error) {
	snapshot, err := pgstat.Take(ctx, config, watch)
	if err == nil && !snapshot.Server.Known() && !snapshot.TempFiles.Known() {
		if err = choice.Trouble; err == nil {
			err = errors.New(snapshot.Server.Problem)
		}
	}
	return snapshot, err
}

func (o *options) monitorConfig(choices connect.Choices) pgstat.Config {
	config := pgstat.Config{AllDatabases: choices.GuessedDatabase, Interval: o.refresh, Fstab: o.fstab, StateDir: o.stateDir}
	if len(choices.All) > 0 {
		config.ConnString = choices.All[0].ConnString
	}
	return config
}

// diagnosisTime is long enough for steady rates, and for the clues that a monitor reads only after a delay.
const diagnosisTime = 4 * time.Second

// examine takes a snapshot with all that the rules need.
func (o *options) examine(ctx context.Context, choices connect.Choices) (pgstat.Snapshot, error) {
	choice := choices.All[0]
	if choice.Trouble == nil && isTerminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "Watching the server for %s...\n", diagnosisTime)
	}
	config := o.monitorConfig(choices)
	config.Thorough = true
	return take(ctx, choice, config, diagnosisTime)
}
