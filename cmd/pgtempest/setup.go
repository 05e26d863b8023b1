package main

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func newSetupCommand(o *options) *cobra.Command {
	var (
		plan      planFlags
		spec      ramdisk.Spec
		sizes     []string
		noGuard   bool
		noService bool
		follow    bool
	)
	cmd := &cobra.Command{
		Use:   "setup [URI]",
		Short: "Move temp tables to RAM, or change or repair that setup",
		Long: `Setup moves the temp tables of each database to a RAM disk of its own, with no restart. It shows its plan first.

Run it again to resize, to add a database or a role, to finish an interrupted run, to repair
what has changed since, or to take over a setup made by hand. Flags that are left out keep their
stored values. On a standby or a restored server, it prepares the host for all the databases
that are set up.`,
		Example: "  sudo pgtempest setup --dry-run\n  sudo pgtempest setup -d erp -d crm --size 2G --yes",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		// A mistyped size is reported before any server is asked.
		anyMemory := func(size string) (int64, error) { return units.ParseSize(size, units.TiB) }
		if err := applySizes(new(ramdisk.Spec), sizes, anyMemory); err != nil {
			return usageError(err)
		}
		if follow && noService {
			return usageError(errors.New("--follow-server and --no-service contradict each other: give one of them"))
		}
		if len(o.databases) > 1 && slices.ContainsFunc(o.databases, func(name string) bool { return strings.ContainsAny(name, "=:") }) {
			return usageError(errors.New("with several -d, each must be a plain name: give the server with -h, -p and -U"))
		}
		target, choices, err := plan.target(ctx, o, args)
		if err != nil {
			return err
		}
		if len(o.databases) > 1 {
			spec.Databases = o.databases
		} else if !choices.GuessedDatabase {
			spec.Databases = []string{choices.All[0].Database}
		}
		if cmd.Flags().Changed("no-guard") {
			spec.Guard = new(!noGuard)
		}
		if cmd.Flags().Changed("no-service") || follow {
			spec.NoService = &noService
		}
		if spec.Location != "" && !strings.HasPrefix(spec.Location, "~") {
			spec.Location, err = filepath.Abs(spec.Location)
		}
		if err == nil {
			err = applySizes(&spec, sizes, func(size string) (int64, error) { return sizeOn(ctx, target, size) })
		}
		if err != nil {
			return err
		}
		planned, err := ramdisk.PlanSetup(ctx, target, spec)
		return plan.carryOut(ctx, planned, err)
	}
	flags := cmd.Flags()
	flags.StringVar(&spec.Location, "location", "", "the `directory` of the tablespace, on disk (default: near the data directory)")
	flags.BoolVar(&spec.LessRoom, "less-room", false, "accept a location with less free space for spills than they have now")
	flags.StringArrayVar(&sizes, "size", nil,
		"the most that a RAM disk may hold, as a `size` like 1G or 25%; erp=2G is for one database, and 1G+ may grow (default: from use)")
	flags.StringVar(&spec.Name, "name", "", "the `name` of the tablespace (default temp_ram)")
	flags.StringArrayVar(&spec.Roles, "role", nil, "a `role` of the application, or public; repeat for more (default public)")
	flags.BoolVar(&spec.StandbysReady, "standbys-ready", false, "confirm that every standby is prepared")
	flags.BoolVar(&noGuard, "no-guard", false, "leave out the triggers that keep permanent tables out of RAM; =false brings them back")
	flags.BoolVar(&noService, "no-service", false, "leave out the service that protects the RAM disks; =false brings it back")
	flags.BoolVar(&follow, "follow-server", false, "the same as --no-service=false")
	plan.register(cmd)
	plan.offerRecycling(cmd)
	return cmd
}

// sizeOn reads a size. A percentage is of the memory that the server can use.
func sizeOn(ctx context.Context, target provision.Target, size string) (int64, error) {
	if !strings.Contains(size, "%") {
		return units.ParseSize(size, 0)
	}
	survey, err := ramdisk.TakeSurvey(ctx, target, "")
	if err != nil || survey.Memory == 0 {
		return 0, err // a check failed, and planning refuses for the same cause
	}
	return units.ParseSize(size, survey.Memory)
}

// applySizes reads values such as 2G, erp=2G and erp=2G+.
func applySizes(spec *ramdisk.Spec, values []string, parse func(string) (int64, error)) error {
	spec.Sizes = map[string]ramdisk.Size{}
	for _, value := range values {
		equals := strings.LastIndexByte(value, '=')
		text, mayGrow := strings.CutSuffix(value[equals+1:], "+")
		bytes, err := parse(text)
		switch {
		case err != nil:
			return err
		case equals < 0:
			spec.Size, spec.MayGrow = bytes, mayGrow
		default:
			spec.Sizes[value[:equals]] = ramdisk.Size{Bytes: bytes, MayGrow: mayGrow}
		}
	}
	return nil
}
