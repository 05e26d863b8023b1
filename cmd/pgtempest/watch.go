package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/watch"
	"github.com/pgtempest/pgtempest/internal/watch/autogrow"
	"github.com/pgtempest/pgtempest/internal/watch/follow"
)

// watchFlags are as they were typed.
type watchFlags struct {
	growTo, listen, keep   string
	dataDir                string
	follow, vacuum, shapes bool
	enable, disable        bool
	plan                   planFlags
}

func newWatchCommand(o *options) *cobra.Command {
	var f watchFlags
	cmd := &cobra.Command{
		Use:   "watch [URI]",
		Short: "Protect the RAM disks, record history and serve metrics",
		Long: `Watch protects the RAM disks, and records history for pgtempest replay. Setup installs it as a service.

It grows a RAM disk ahead of the load. When one can grow no further, it cancels the statement that
is filling it, but never ends a session. It moves permanent objects off the RAM disks. It unmounts
them as soon as the server has stopped, and mounts them as soon as it starts, so that Patroni,
pg_rewind and backup tools never meet a mount point. With --read-only, or without root, it only records.

With --vacuum-catalogs it vacuums the system catalogs that churn is filling, every few seconds and
with at most 5% of a core. That blocks no statement. With --listen it serves /metrics for Prometheus.

--enable adds the systemd service or changes its flags, and --disable removes it. Both show a plan first.`,
		Example: "  sudo pgtempest watch\n  sudo pgtempest watch --grow-to 8G --listen 127.0.0.1:9792 --enable",
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := f.parse(cmd)
			switch {
			case err != nil:
				return usageError(err)
			case f.enable:
				return f.enableService(cmd, o, args, config)
			case f.disable:
				return f.disableService(cmd.Context(), o, args, config.DataDir)
			}
			return f.run(cmd.Context(), o, args, config)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.dataDir, "data-dir", "D", "", "watch the server in this `directory`, whatever its port")
	flags.StringVar(&f.growTo, "grow-to", "", "let each RAM disk grow to this `size`, like 8G or 25% (default: only a default size grows)")
	flags.BoolVar(&f.follow, "follow-server", true, "unmount the RAM disks when the server stops, and mount them when it starts")
	flags.BoolVar(&f.vacuum, "vacuum-catalogs", false, "vacuum the catalogs that churn is filling, before they grow")
	flags.BoolVar(&f.shapes, "keep-shapes", true, "keep statements in history, without their values; =false keeps none")
	flags.StringVar(&f.listen, "listen", "", "serve /metrics at this `address`, like 127.0.0.1:9792 (default: do not listen)")
	flags.StringVar(&f.keep, "keep", "", "keep history for this `time`, like 36h or 30d (default: as before, at first 7d)")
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
	for _, flag := range []string{"enable", "grow-to", "listen", "keep", "follow-server", "vacuum-catalogs", "keep-shapes"} {
		if f.disable && given(flag) {
			return config, fmt.Errorf("--disable removes the service, so it takes no --%s", flag)
		}
	}
	config.Follow, config.MustFollow = f.follow, f.follow && given("follow-server")
	config.VacuumCatalogs, config.KeepShapes = f.vacuum, f.shapes
	if given("data-dir") {
		if config.DataDir, err = parseDataDir(f.dataDir); err != nil {
			return config, fmt.Errorf("--data-dir: %w", err)
		}
	}
	if f.growTo != "" || given("grow-to") && !f.enable { // with --enable, an empty one takes the flag away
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

// parseDataDir takes a directory that is missing, since the service may start in the middle of a rebuild.
func parseDataDir(typed string) (string, error) {
	if typed == "" {
		return "", errors.New("it is empty: give the directory that SHOW data_directory prints")
	}
	dir, err := filepath.Abs(typed)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return dir, err
}

func (f *watchFlags) run(ctx context.Context, o *options, args []string, config watch.Config) (err error) {
	if err := o.accept(args); err != nil {
		return err
	}
	// Only a malformed address is an error. A server or a database may still appear.
	if _, err := o.connection.Parse(); err != nil {
		return usageError(err)
	}
	if err := o.decideProtection(&config); err != nil {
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
	config.ConfirmLoss = func(loss string) error {
		config.Log(loss)
		err := checkMayDelete(f.keep)
		if err != nil || !isTerminal(os.Stdin) {
			return err
		}
		return confirm(ctx, "delete that history")
	}
	config.Monitor = o.monitorConfig(connect.Choices{})
	err = watch.Run(ctx, config)
	if errors.Is(err, follow.ErrSandboxed) {
		return &exitError{exitRefused, err}
	}
	return err
}

// decideProtection protects wherever it may. Where it may not, it refuses a flag that asks for a change.
func (o *options) decideProtection(config *watch.Config) error {
	err := o.refuseIfReadOnly("--vacuum-catalogs")
	if err != nil && config.VacuumCatalogs {
		return err
	}
	config.Protect = safedir.MayMount() && !o.readOnly
	switch {
	case config.Protect:
		return nil // it keeps two cores, so that it never waits behind a scan
	case config.GrowTo != "":
		return o.refuseToMount("--grow-to", "growing a RAM disk")
	case config.MustFollow:
		return o.refuseToMount("--follow-server", "mounting and unmounting a RAM disk")
	case o.readOnly:
		config.Greeting = "This watch protects no RAM disk, because of --read-only"
	default:
		config.Greeting = "This watch protects no RAM disk, because that needs root"
	}
	config.Follow = false
	limitToOneCoreSoon()
	return nil
}

func (o *options) refuseToMount(flag, purpose string) error {
	needsRoot := &exitError{exitRefused, fmt.Errorf("%s needs root: run it with sudo, or leave out %s", purpose, flag)}
	return cmp.Or(o.refuseIfReadOnly(flag), error(needsRoot))
}
