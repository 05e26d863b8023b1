package diagnose

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

var changingCommand = regexp.MustCompile(`pgtempest (fix [a-z-]+|setup)\b`)

// withDatabase adds -d to the commands in a remedy, which would otherwise act on other databases too.
func withDatabase(remedy, database string) string {
	if database == "" {
		return remedy
	}
	return changingCommand.ReplaceAllStringFunc(remedy, func(command string) string { return command + " -d " + databaseArgument(database) })
}

// WithoutDatabase takes that -d out again, for a console, where a remedy is carried out by a key.
func WithoutDatabase(remedy, database string) string {
	return strings.ReplaceAll(remedy, " -d "+databaseArgument(database), "")
}

// databaseArgument writes a name so that it can be copied from a screen into a shell.
func databaseArgument(name string) string {
	if strings.Contains(name, "=") || strings.Contains(name, "://") { // -d would take it for a connection string
		name = strings.TrimSpace(connect.With("", "dbname", name))
	}
	if plain.Line(name) == name && !strings.Contains(name, "  ") {
		return quote.Shell(name)
	}
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if b <= ' ' || b > '~' || b == '\'' || b == '\\' {
			fmt.Fprintf(&escaped, `\x%02x`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return "$'" + escaped.String() + "'"
}
