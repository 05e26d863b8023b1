package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

// monitorConnectTimeout is short because a monitor shows what it can of a server that does not answer.
const monitorConnectTimeout = time.Second

// takeSnapshot watches the named database, or else all of them, for a while.
func (o *options) takeStatus(ctx context.Context, args []string) (pgstat.Snapshot, error) {
	if err := o.accept(args); err != nil {
		return pgstat.Snapshot{}, err
	}
	choices, err := o.resolve(ctx, monitorConnectTimeout)
	if err != nil {
		return pgstat.Snapshot{}, err
	}
	return o.takeWhile(ctx, choices, pgstat.Quick, statusTime, churnIsUnsteady)
}

// takeWhile watches for a while and returns a snapshot. It fails only if nothing at all can be read.
func (o *options) takeWhile(
	ctx context.Context, choices connect.Choices, effort pgstat.Effort, watch time.Duration, goOn func(*pgstat.Snapshot) bool,
) (pgstat.Snapshot, error) {
	snapshot, err := monitor.TakeWhile(ctx, o.monitorConfig(choices), effort, watch, goOn)
	if err == nil && !snapshot.Server.Known() && !snapshot.TempFiles.Known() && !errors.Is(snapshot.Server.Missing, errLockTableFull) {
		err = cmp.Or(choices.All[0].Trouble, snapshot.Server.WhyUnknown().Err())
	}
	return snapshot, err
}

// errLockTableFull is a finding, even if nothing else can be read.
var errLockTableFull = &pgstat.Reason{Kind: pgstat.LockTableFull}

func (o *options) monitorConfig(choices connect.Choices) monitor.Config {
	config := monitor.Config{Interval: o.refresh, Fstab: o.fstab, StateDir: o.stateDir}
	if len(choices.All) > 0 {
		config.Server, config.Only = choices.All[0].Config, onlyOf(choices, choices.All[0])
	}
	return config
}

// onlyOf is the database that the operator named, if any.
func onlyOf(choices connect.Choices, choice connect.Choice) string {
	if choices.GuessedDatabase {
		return ""
	}
	return choice.Database
}
