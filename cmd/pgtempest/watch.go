package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/watch"
	"github.com/pgtempest/pgtempest/internal/watch/autogrow"
	"github.com/pgtempest/pgtempest/internal/watch/follow"
	"github.com/pgtempest/pgtempest/internal/watch/history"
)

const enableCommand = "watch --enable"

// serviceSwitches stay with the service until they are given as false.
var serviceSwitches = []string{"follow-server", "vacuum-catalogs", "keep-shapes"}

// watchFlags are as they were typed.
type watchFlags struct {
	growTo, listen, keep   string
	follow, vacuum, shapes bool
	enable, disable        bool
	plan                   planFlags
}

func newWatchCommand(o *options) *cobra.Command {
	var f watchFlags
	cmd := &cobra.Command{
		Use:   "watch [URI]",
		Short: "Run unattended: record history, serve metrics, grow a RAM disk before it fills",
		Long: `Watch records history for pgtempest replay, and reconnects for as long as it takes. With --listen
it serves /metrics for Prometheus. With no database named, it watches them all.

With --grow-to it grows each RAM disk of the server ahead of the load, as far as that size and free
memory allow, and takes it back to its set size afterwards. This needs no connection. It never
changes the server's configuration, and never ends a session.

With --follow-server it unmounts the RAM disks as soon as the server has stopped, and mounts them as
soon as it starts, so that Patroni, pg_rewind and backup tools never meet a mount point.

With --vacuum-catalogs it vacuums the system catalogs that churn is filling, every few seconds and
with at most 5% of a core. That blocks no statement.

--enable runs it as a systemd service from now on, and --disable removes that. Both show a plan first.`,
		Example: "  sudo pgtempest watch --grow-to 8G --listen 127.0.0.1:9792\n  sudo pgtempest watch --grow-to 8G --follow-server --enable",
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := f.parse(cmd)
			switch {
			case err != nil:
				return usageError(err)
			case f.enable || f.disable:
				return f.changeService(cmd, o, args, config)
			}
			config.ConfirmLoss = func() error {
				if err := checkMayDelete(f.keep); err != nil || !isTerminal(os.Stdin) {
					return err
				}
				return confirm(cmd.Context(), "delete that history")
			}
			return o.watch(cmd.Context(), args, config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.growTo, "grow-to", "", "let each RAM disk grow to this `size`, like 8G or 25% (default: never grow)")
	flags.BoolVar(&f.follow, "follow-server", false, "unmount the RAM disks when the server stops, and mount them when it starts")
	flags.BoolVar(&f.vacuum, "vacuum-catalogs", false, "vacuum the catalogs that churn is filling, before they grow")
	flags.BoolVar(&f.shapes, "keep-shapes", false, "keep the statements of findings in history, without their literals")
	flags.StringVar(&f.listen, "listen", "", "serve /metrics at this `address`, like 127.0.0.1:9792 (default: do not listen)")
	flags.StringVar(&f.keep, "keep", "", "keep history for this `long`, like 36h or 30d (default: as before, at first 7d)")
	flags.BoolVar(&f.enable, "enable", false, "run as a systemd service with these flags, now and after each boot")
	flags.BoolVar(&f.disable, "disable", false, "stop and remove that service")
	f.plan.register(cmd)
	return cmd
}

func (f *watchFlags) parse(cmd *cobra.Command) (config watch.Config, err error) {
	given := cmd.Flags().Changed
	for _, flag := range []string{"dry-run", "yes", "json", "wait"} {
		if given(flag) && !f.enable && !f.disable {
			return config, fmt.Errorf("--%s goes with --enable or --disable: add one of them, or leave it out", flag)
		}
	}
	for _, flag := range append([]string{"enable", "grow-to", "listen", "keep"}, serviceSwitches...) {
		if f.disable && given(flag) {
			return config, fmt.Errorf("--disable removes the service, so it takes no --%s", flag)
		}
	}
	config.FollowServer, config.VacuumCatalogs, config.KeepShapes = f.follow, f.vacuum, f.shapes
	if given("grow-to") {
		config.GrowTo = autogrow.Ceiling(f.growTo)
		if err := config.GrowTo.Validate(); err != nil {
			return config, fmt.Errorf("--grow-to: %w", err)
		}
	}
	if f.listen != "" {
		if config.Listen, err = metrics.ParseAddress(f.listen); err != nil {
			return config, fmt.Errorf("--listen: %w", err)
		}
	}
	if given("keep") {
		if config.Retention, err = parseRetention(f.keep); err != nil {
			return config, fmt.Errorf("--keep %q: %w", f.keep, err)
		}
	}
	return config, nil
}

func (f *watchFlags) changeService(cmd *cobra.Command, o *options, args []string, config watch.Config) error {
	ctx := cmd.Context()
	if f.disable {
		f.plan.command = "watch --disable"
		target, _, err := f.plan.target(ctx, o, args)
		// A service can be removed when its server is gone, if the port is named.
		if _, final := errors.AsType[*exitError](err); err != nil && !final && namedPort(o.connection) != 0 {
			target.ConnString, target.StateDir, err = fmt.Sprint("port=", namedPort(o.connection)), o.stateDir, nil
		}
		if err != nil {
			return err
		}
		plan, err := target.PlanUnwatch(ctx)
		return f.plan.carryOut(ctx, plan, err)
	}
	f.plan.command = enableCommand
	target, choices, err := f.plan.target(ctx, o, args)
	if err != nil {
		return err
	}
	var more []string
	for _, flag := range [][2]string{{"listen", config.Listen}, {"keep", config.Retention.String()}, {"refresh", o.refresh.String()}} {
		if cmd.Flags().Changed(flag[0]) {
			more = append(more, "--"+flag[0]+"="+flag[1])
		}
	}
	for _, name := range serviceSwitches {
		if flag := cmd.Flag(name); flag.Value.String() == "true" {
			more = append(more, "--"+name)
		} else if flag.Changed {
			more = append(more, "--"+name+"=") // which takes it away
		}
	}
	var ceiling int64
	if f.growTo != "" {
		// Zero would mean no growth, so a percentage of unknown memory must not get through.
		if ceiling, err = sizeOn(ctx, target, f.growTo); ceiling == 0 {
			return cmp.Or(err, error(&exitError{exitRefused, errors.New("cannot tell how much memory the server may use: run this with sudo on its host, or give --grow-to as a size like 8G")}))
		}
	}
	plan, err := target.PlanWatch(ctx, ceiling, more...)
	if loss := history.Loss(o.historyDir(choices), config.Retention); loss != "" && err == nil {
		plan.Warnings, err = append(plan.Warnings, loss), checkMayDelete(f.keep)
	}
	return f.plan.carryOut(ctx, plan, err)
}

func (o *options) watch(ctx context.Context, args []string, config watch.Config) error {
	if err := o.accept(args); err != nil {
		return err
	}
	// Only a malformed address is an error. A server or a database may still appear.
	if _, err := connect.AddressOf(connStringIn(o.connection)); err != nil {
		return usageError(err)
	}
	if err := o.refuseIfReadOnly("--vacuum-catalogs"); err != nil && config.VacuumCatalogs {
		return err
	}
	var err error
	switch {
	case config.GrowTo != "":
		err = o.checkMayMount("--grow-to", "growing a RAM disk")
	case config.FollowServer:
		err = o.checkMayMount("--follow-server", "mounting and unmounting a RAM disk")
	default:
		limitToOneCoreSoon() // work on the host keeps two cores, so that it never waits behind a scan
	}
	if err != nil {
		return err
	}
	if config.Connection, err = o.connectFlags(); err != nil {
		return err
	}
	logger := log.New(os.Stderr, "", log.LstdFlags)
	if os.Getenv("JOURNAL_STREAM") != "" {
		logger.SetFlags(0) // journald stamps each line
	}
	signal.Ignore(syscall.SIGPIPE) // a log that nobody reads must not end the protection
	config.Log = func(line string) { logger.Println(plain.Line(line)) }
	config.Port, config.Monitor = namedPort(o.connection), o.monitorConfig(connect.Choices{})
	if err = watch.Run(ctx, config); errors.Is(err, follow.ErrSandboxed) {
		return &exitError{exitRefused, err}
	}
	return err
}

func (o *options) checkMayMount(flag, purpose string) error {
	if err := o.refuseIfReadOnly(flag); err != nil || safedir.MayMount() {
		return err
	}
	return &exitError{exitRefused, fmt.Errorf("%s needs root: run it with sudo, or leave out %s", purpose, flag)}
}

// connStringIn returns enough of a connection string to tell the port from.
func connStringIn(flags connect.Flags) (connString string) {
	if strings.Contains(flags.Database, "=") || strings.Contains(flags.Database, "://") {
		return flags.Database
	}
	if flags.Port != "" {
		return connect.With("", "port", flags.Port)
	}
	return ""
}

// namedPort returns the port that the operator gave, or zero if none was given.
func namedPort(flags connect.Flags) uint16 {
	const standard = 5432
	if address, err := connect.AddressOf(connStringIn(flags)); err == nil && address.Port != standard {
		return address.Port
	}
	port, _ := strconv.ParseUint(cmp.Or(flags.Port, os.Getenv("PGPORT")), 10, 16) // zero if there is none
	return uint16(port)
}
