package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/nagios"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func newCheckCommand(o *options) *cobra.Command {
	limits := nagios.Limits{Fill: nagios.Threshold{
		Warning: nagios.Above(100 * diagnose.FillWarning), Critical: nagios.Above(100 * diagnose.FillCritical),
	}}
	timeout, showVersion := 20*time.Second, false
	cmd := &cobra.Command{
		Use:   "check [URI]",
		Short: "Print one line and an exit code, for Nagios or Icinga",
		Long: `Check prints one line with performance data, and exits 0 (OK), 1 (WARNING), 2 (CRITICAL) or
3 (UNKNOWN). It goes by the thresholds, and by every finding that is a warning or worse. The line
names the findings that could not be checked. With no database named, it checks them all.

A RAM disk that pgtempest watch protects is measured against what it can grow to. A threshold
of 0 is none, and ranges such as 10:20, 10:, ~:20 and @10:20 work as in other plugins.
As in psql, -w means --no-password: write --warning in full.`,
		Example: "  sudo pgtempest check -p 5432 --warning 70 --critical 90 --critical-catalog 2G",
		RunE: func(cmd *cobra.Command, args []string) error {
			if showVersion {
				printVersion(cmd, args)
				return nil
			}
			// If only one threshold is given, the other default moves so that warning stays below critical.
			fill, flags := &limits.Fill, cmd.Flags()
			if swapped(*fill) && !flags.Changed("warning") {
				fill.Warning = fill.Critical
			} else if swapped(*fill) && !flags.Changed("critical") {
				fill.Critical = fill.Warning
			}
			if flags.Changed("warning") || flags.Changed("critical") { // the operator's own thresholds replace the rule's
				limits.Ignored, limits.NeedsFill = append(limits.Ignored, diagnose.RAMDiskFilling), true
			}
			result, err := o.check(cmd.Context(), args, limits, timeout)
			if err != nil {
				result = nagios.Failure(err)
			}
			return printResult(cmd, result)
		},
	}
	// Wrong usage is UNKNOWN here, since a monitoring system reads exit code 2 as CRITICAL.
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return printResult(cmd,
			nagios.Failure(fmt.Errorf("%w: thresholds are --warning and --critical, and %s --help has the rest", err, cmd.CommandPath())))
	})
	flags := cmd.Flags()
	for _, level := range []struct {
		name                 string
		fill, files, catalog *nagios.Range
	}{
		{"warning", &limits.Fill.Warning, &limits.Files.Warning, &limits.Catalog.Warning},
		{"critical", &limits.Fill.Critical, &limits.Files.Critical, &limits.Catalog.Critical},
	} {
		flags.Var(threshold{level.fill, "percent", parsePercent}, level.name, level.name+" above this fill of a RAM disk, by bytes or inodes")
		flags.Var(threshold{level.files, "count", units.ParseCount}, level.name+"-files",
			level.name+" above this many temp-table files on disk")
		flags.Var(threshold{level.catalog, "size", parseBytes}, level.name+"-catalog", level.name+" above this size of the largest catalog")
	}
	flags.StringSliceVar(&limits.Ignored, "ignore", nil, "leave out the findings with these `ids`, or all")
	flags.VarP((*seconds)(&timeout), "timeout", "t", "give up after this long")
	flags.BoolVarP(&showVersion, "version", "V", false, "print the version")
	return cmd
}

func swapped(t nagios.Threshold) bool {
	warning, plainWarning := t.Warning.Limit()
	critical, plainCritical := t.Critical.Limit()
	return plainWarning && plainCritical && warning > critical
}

func (o *options) check(ctx context.Context, args []string, limits nagios.Limits, timeout time.Duration) (nagios.Result, error) {
	if slices.ContainsFunc([]nagios.Threshold{limits.Fill, limits.Files, limits.Catalog}, swapped) {
		return nagios.Result{}, errors.New("a warning threshold is above its critical one: swap them")
	}
	for _, id := range limits.Ignored {
		if id != nagios.AllFindings && !slices.Contains(diagnose.IDs(), id) {
			return nagios.Result{}, fmt.Errorf("--ignore %q names no finding: choose from all, %s", id, strings.Join(diagnose.IDs(), ", "))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	o.noPassword = !o.connection.AskPassword
	var snapshot pgstat.Snapshot
	var findings []diagnose.Finding
	choices, err := o.find(ctx, args)
	if err == nil {
		// Most of the time stays unused: with the default, a look ends within NRPE's ten seconds.
		longest := min(longestDiagnosis, max(timeout*2/5, timeout-12*time.Second))
		snapshot, findings, err = o.examine(ctx, choices, look{effort: pgstat.Complete, least: diagnosisTime, most: longest, quiet: true})
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %s: check the server, or raise --timeout", timeout)
	}
	if err != nil {
		return nagios.Result{}, err
	}
	return nagios.Judge(snapshot, findings, diagnose.Unchecked(snapshot), limits), nil
}

func printResult(cmd *cobra.Command, result nagios.Result) error {
	fmt.Fprintln(cmd.OutOrStdout(), result)
	return &exitError{code: int(result.State())}
}
