package main

import (
	"fmt"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

func newRootCommand() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:   "pgtempest [DBNAME [USERNAME]]",
		Short: "See what temp tables cost a PostgreSQL server, and move them to RAM",
		Long: "Pgtempest shows, live, what temporary tables are doing to a PostgreSQL server, and moves them to a RAM disk " +
			"with no restart. With no command it opens the console. It connects as psql does; with sudo and no flags, " +
			"it watches every database of the server on this host. In place of DBNAME you can give a URI.",
		Example:       "  sudo pgtempest\n  sudo pgtempest doctor\n  sudo pgtempest setup -d erp --dry-run",
		Version:       version(),
		Args:          mistypedCommand,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE:          func(cmd *cobra.Command, args []string) error { return runConsole(cmd.Context(), &o, args) },
	}
	o.register(root)
	cobra.EnableCommandSorting = false
	task := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	task("Find the cause", newDoctorCommand(&o), newStatusCommand(&o), newProfileCommand(&o))
	task("Try before you decide", newDemoCommand(&o), newBenchCommand(&o))
	task("Cure it, or take that back", newFixCommand(&o), newSetupCommand(&o), newUndoCommand(&o))
	task("Keep watch, and look back", newWatchCommand(&o), newCheckCommand(&o), newReplayCommand(&o), newReportCommand(&o))
	task("Rewind, rebuild or restore a server", newUnmountCommand(&o), newMountCommand(&o))
	root.AddCommand(newManCommand(), &cobra.Command{Use: "version", Short: "Print the version", Run: printVersion})
	for _, cmd := range append(root.Commands(), root) {
		cmd.Long = strings.Join(plain.Wrap(lineBreak.ReplaceAllString(cmd.Long, "$1 $2"), 79, ""), "\n")
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageError(fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath()))
	})
	return root
}

// lineBreak is one inside a paragraph.
var lineBreak = regexp.MustCompile(`(\S)\n(\S)`)

// mistypedCommand keeps "pgtempest stauts" from being taken for a database.
func mistypedCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	root.SuggestionsMinimumDistance = 2
	for _, command := range root.SuggestionsFor(args[0]) {
		if len(args[0]) >= len(command)-1 && len(args[0]) > 3 {
			return usageError(fmt.Errorf("there is no command %q: did you mean %s? For a database of that name, use -d", args[0], command))
		}
	}
	return nil
}

func printVersion(cmd *cobra.Command, _ []string) {
	fmt.Fprintln(cmd.OutOrStdout(), "pgtempest version", cmd.Root().Version)
}

// release is set by the Makefile. A plain go build leaves it to the build information.
var release string

func version() string {
	info, ok := debug.ReadBuildInfo()
	if release != "" || !ok {
		return release
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			return info.Main.Version + ", commit " + setting.Value
		}
	}
	return info.Main.Version
}
