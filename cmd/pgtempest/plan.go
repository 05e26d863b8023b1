package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/provision"
)

// planFlags are those of every command that carries out a plan.
type planFlags struct {
	command           string
	dryRun, yes, json bool
	recycle           bool
	wait              time.Duration
	server            provision.Target // once it is found
}

func (f *planFlags) register(cmd *cobra.Command) {
	f.command, f.wait = cmd.Name(), time.Minute
	flags := cmd.Flags()
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the plan and change nothing")
	flags.BoolVarP(&f.yes, "yes", "y", false, "carry out the plan without asking")
	flags.BoolVar(&f.json, "json", false, "print the plan and its outcome as JSON")
	flags.Var((*seconds)(&f.wait), "wait", "how long to wait for sessions, or for a change that you must make")
}

// offerRecycling is for a command that may have to wait for a pool.
func (f *planFlags) offerRecycling(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.recycle, "recycle", false, "while waiting for a pool, end its idle sessions whose temp tables are all empty")
}

func (f *planFlags) check(o *options, args []string) error {
	err := o.accept(args)
	switch {
	case err != nil:
	case f.dryRun && f.yes:
		err = usageError(errors.New("--dry-run and --yes contradict each other: give one of them"))
	case !f.dryRun:
		err = o.refuseIfReadOnly(f.command)
	}
	return err
}

// hostTarget is a target without a connection.
func (f *planFlags) hostTarget(o *options) provision.Target {
	// A Wait of zero would mean the default.
	return provision.Target{Fstab: o.fstab, StateDir: o.stateDir, Wait: max(f.wait, time.Millisecond), Recycle: f.recycle}
}

// target checks the flags and finds the server to change.
func (f *planFlags) target(ctx context.Context, o *options, args []string) (provision.Target, connect.Choices, error) {
	if err := f.check(o, args); err != nil {
		return provision.Target{}, connect.Choices{}, err
	}
	if err := o.refuseToGuess(); err != nil {
		return provision.Target{}, connect.Choices{}, err
	}
	choices, err := o.resolve(ctx, 30*time.Second)
	if err != nil {
		return provision.Target{}, choices, err
	}
	if choices.GuessedServer { // those that this account may not inspect
		return provision.Target{}, choices, usageError(errors.New("this host has several servers: name one with -p"))
	}
	target := f.hostTarget(o)
	target.Server = choices.All[0].Config
	f.server = target
	return target, choices, choices.All[0].Trouble
}

// refuseToGuess counts a server that is stopped or wants a password too: it may be the one that is meant.
func (o *options) refuseToGuess() error {
	config, err := o.connection.Parse()
	if err != nil {
		return err
	}
	if config.NamesHost() {
		return nil
	}
	setups, _ := state.Dir(o.stateDir).Setups() // the plan reports a record that cannot be read
	var dataDirs []string
	for _, setup := range setups {
		dataDirs = append(dataDirs, setup.DataDir)
	}
	if servers := config.LocalServers(dataDirs...); len(servers) > 1 {
		return usageError(&connect.SeveralServersError{Servers: servers})
	}
	return nil
}

// carryOut takes the result of planning: it shows the plan, gets consent and applies it.
func (f *planFlags) carryOut(ctx context.Context, plan *provision.Plan, err error) error {
	var outcome planOutcome
	if err == nil {
		outcome = newPlanOutcome(plan)
		err = f.reviewAndApply(ctx, plan, &outcome)
	}
	if f.json {
		if printErr := outcome.print(err); err == nil {
			err = printErr
		}
	}
	if refusal, ok := errors.AsType[*provision.RefusalError](err); ok {
		lines := append([]string{refusal.Error()}, refusal.Commands...)
		return &exitError{exitRefused, errors.New(strings.Join(lines, "\n    ") + "\nNothing was changed.")}
	}
	return err
}

func (f *planFlags) reviewAndApply(ctx context.Context, plan *provision.Plan, outcome *planOutcome) error {
	results, asks := os.Stdout, !f.yes && !f.dryRun && len(plan.Steps) > 0
	if f.json {
		results = os.Stderr
	}
	if !f.dryRun {
		// A dropped ssh connection or a closed pipe must not stop a plan halfway.
		signal.Ignore(syscall.SIGPIPE)
	}
	if !f.json || asks {
		printReview(results, plan)
	}
	if f.dryRun || len(plan.Steps) == 0 {
		return nil
	}
	if asks {
		if err := confirm(ctx, "carry out this plan"); err != nil {
			return err
		}
	}
	signal.Ignore(syscall.SIGHUP)
	if measureBefore(ctx, f.server, plan) {
		plan.Note("In a few minutes, pgtempest report tells whether this paid, if the service, watch or the console runs meanwhile.")
	}
	defer context.AfterFunc(ctx, func() { fmt.Fprintln(os.Stderr, "Stopping. Waiting for the server to end the current step.") })()
	err := plan.Apply(ctx, func(progress provision.Progress) {
		outcome.record(progress)
		printProgress(os.Stderr, plan, progress)
	})
	outcome.Afterwards = plan.Afterwards
	_, refused := errors.AsType[*provision.RefusalError](err)
	switch {
	case err == nil:
		printAfterwards(results, plan)
	case !refused && !errors.Is(err, provision.ErrNotCured):
		if ctx.Err() != nil {
			err = interruption(*outcome, err)
		}
		return fmt.Errorf("%w\nWhat was done so far stays. Run the same command again to go on from there", err)
	}
	return err
}

// interruption says what had been done when a plan was interrupted.
func interruption(outcome planOutcome, cause error) error {
	lines := []string{"interrupted"}
	for i, step := range outcome.Steps {
		if step.Done {
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("Step %d is done: %s: %s", i+1, step.Title, step.Result), ": "))
			continue
		}
		line := fmt.Sprintf("Step %d of %d is not done: %s", i+1, len(outcome.Steps), step.Title)
		if partly, ok := errors.AsType[*provision.PartlyDoneError](cause); ok {
			line += ". So far, it " + partly.Done
		}
		lines = append(lines, line)
		break
	}
	return errors.New(strings.Join(lines, "\n    "))
}
