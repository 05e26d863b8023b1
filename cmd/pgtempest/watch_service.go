package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/watch"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/provision/service"
)

// ifGiven is nil for a flag that was left out.
func ifGiven[T any](cmd *cobra.Command, flag string, value T) *T {
	if !cmd.Flags().Changed(flag) {
		return nil
	}
	return &value
}

func (f *watchFlags) enableService(cmd *cobra.Command, o *options, args []string, config watch.Config) error {
	ctx := cmd.Context()
	f.plan.command = "watch --enable"
	if config.DataDir != "" {
		server, running := postmaster.In(config.DataDir)
		if !running {
			return &exitError{exitRefused, fmt.Errorf("no server is seen to run in %s: start it, and run this with sudo", config.DataDir)}
		}
		o.connection.Host, o.connection.Port = cmp.Or(o.connection.Host, server.SocketDir), fmt.Sprint(server.Port)
	}
	target, choices, err := f.plan.target(ctx, o, args)
	if err != nil {
		return err
	}
	var ceiling int64
	if f.growTo != "" {
		ceiling, err = sizeOn(ctx, target, f.growTo)
		if ceiling == 0 { // which would take the flag away
			return cmp.Or(err, error(&exitError{exitRefused, errors.New("cannot tell how much memory the server may use: " +
				"run this with sudo on its host, or give --grow-to as a size like 8G")}))
		}
	}
	only := target.Server.Database
	if choices.GuessedDatabase {
		only = ""
	}
	plan, err := service.PlanRunning(ctx, target, service.Options{
		Database:       only,
		GrowTo:         ifGiven(cmd, "grow-to", ceiling),
		Listen:         ifGiven(cmd, "listen", config.Listen),
		Keep:           ifGiven(cmd, "keep", config.Retention),
		Refresh:        ifGiven(cmd, "refresh", o.refresh),
		FollowServer:   ifGiven(cmd, "follow-server", f.follow),
		VacuumCatalogs: ifGiven(cmd, "vacuum-catalogs", f.vacuum),
		KeepShapes:     ifGiven(cmd, "keep-shapes", f.shapes),
	})
	loss := history.Loss(o.historyPlace(ctx, choices).Dir(), config.Retention)
	if loss != "" && err == nil {
		plan.Warnings, err = append(plan.Warnings, loss), checkMayDelete(f.keep)
	}
	return f.plan.carryOut(ctx, plan, err)
}

// disableService makes no connection, since a service can be removed when its server is gone.
func (f *watchFlags) disableService(ctx context.Context, o *options, args []string, dataDir string) error {
	f.plan.command = "watch --disable"
	if err := f.plan.check(o, args); err != nil {
		return err
	}
	named, err := o.connection.Parse()
	if err != nil {
		return usageError(err)
	}
	plan, err := service.PlanRemoval(ctx, f.plan.hostTarget(o), named, dataDir)
	return f.plan.carryOut(ctx, plan, err)
}
