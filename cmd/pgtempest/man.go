package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// newManCommand writes the manual from the commands, for the packages. Cobra's
// own generator would link a Markdown parser into every console.
func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the manual page",
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprint(cmd.OutOrStdout(), manual(cmd.Root()))
			return err
		},
	}
}

func manual(root *cobra.Command) string {
	var page strings.Builder
	line := func(macro, text string) {
		text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n.", "\n\\&.", "\n'", "\n\\&'").Replace(text)
		page.WriteString(macro + text + "\n")
	}
	flags := func(set *pflag.FlagSet) {
		set.VisitAll(func(flag *pflag.Flag) {
			if flag.Hidden {
				return
			}
			value, usage := pflag.UnquoteUsage(flag)
			name := strings.TrimSpace("--" + flag.Name + " " + value)
			if flag.Shorthand != "" {
				name = "-" + flag.Shorthand + ", " + name
			}
			line(".TP\n.B ", name)
			line("", usage)
		})
	}
	page.WriteString(".TH PGTEMPEST 1\n.SH NAME\n")
	line("", root.Name()+" - "+root.Short)
	line(".SH SYNOPSIS\n", root.Name()+" [COMMAND] [OPTIONS] [URI]")
	line(".SH DESCRIPTION\n", root.Long)
	page.WriteString(".SH OPTIONS\n")
	flags(root.PersistentFlags())
	page.WriteString(".SH COMMANDS\n")
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			line(".SS ", root.Name()+" "+cmd.Use)
			line("", strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)))
			flags(cmd.LocalNonPersistentFlags())
		}
	}
	line(".SH EXIT STATUS\n", "0 done, 1 failed, 2 wrong usage, 3 refused by a safety check with nothing changed. "+
		"The check command follows the conventions of Nagios instead.")
	line(".SH SEE ALSO\n", "psql(1), tmpfs(5), fstab(5), and the manual in /usr/share/doc/pgtempest.")
	return page.String()
}
