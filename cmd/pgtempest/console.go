package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/tty"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/ui"
)

func runConsole(ctx context.Context, o *options, args []string) error {
	// Looking first means that a bad address gets the same line with or without a terminal.
	choices, err := o.find(ctx, args)
	if err != nil {
		return err
	}
	if err := tty.Check(); err != nil {
		return usageError(err)
	}
	config := o.consoleConfig()
	config.Choices = consoleChoices(choices)
	limitToOneCoreSoon()
	return ui.Run(ctx, config)
}

func (o *options) consoleConfig() ui.Config {
	return ui.Config{Interval: o.refresh, Fstab: o.fstab, StateDir: o.stateDir, ReadOnly: o.readOnly, ASCII: o.ascii, NoMouse: o.noMouse}
}

// consoleChoices lists the databases, or the servers if the console covers all of their databases.
func consoleChoices(choices connect.Choices) (offered []ui.Choice) {
	seen := map[string]bool{}
	for _, choice := range choices.All {
		server := fmt.Sprintf("port %-6d", choice.Port)
		if slices.ContainsFunc(choices.All, func(c connect.Choice) bool { return c.Port == choice.Port && c.Host != choice.Host }) {
			server += " in " + choice.Host
		}
		label := fmt.Sprintf("%-24s %s %s at the start", choice.Database, server, units.Plural(choice.Sessions, "session"))
		if choices.GuessedDatabase {
			if seen[server] {
				continue
			}
			seen[server], label = true, server+" with database "+choice.Database
		}
		offered = append(offered, ui.Choice{Label: label, Server: choice.Config, Only: onlyOf(choices, choice)})
	}
	return offered
}
