package advice

import (
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A Job is something that pgtempest can be asked to do.
type Job int

// The jobs. Those up to Resize change one database, and so can name it.
const (
	Fix Job = iota
	EndSession
	Rewrite
	Recycle
	Setup
	Resize
	KeepCatalogsSmall
	Doctor
	Bench
	BenchLevers
	Jobs // how many there are
)

// A Command is a sentence that names a run of pgtempest.
type Command struct {
	Job      Job
	Finding  string // for the jobs of fix
	Database string
	PID      int32 // for EndSession
	Size     int64 // for Resize

	Before, After string
	// Imperative puts a verb before the command: "run" on the command line, and "press" in the console.
	Imperative bool
}

// Within puts the command into a sentence: "Drop them with ", ".".
func (c Command) Within(before, after string) Command {
	c.Before, c.After = before, after
	return c
}

// Run is [Command.Within] with a verb: "To free it now, ", ".".
func (c Command) Run(before, after string) Command {
	c.Imperative = true
	return c.Within(before, after)
}

// Part implements [Action].
func (c Command) Part() Part { return Part{Words: c.Sentence("run", c.Line())} }

// Sentence is the sentence with something else in the command's place.
func (c Command) Sentence(verb, object string) string {
	switch {
	case !c.Imperative:
		return c.Before + object + c.After
	case c.Before == "":
		verb = strings.ToUpper(verb[:1]) + verb[1:]
	}
	return c.Before + verb + " " + object + c.After
}

// Line is the command as it is typed into a shell.
func (c Command) Line() string {
	database := DatabaseFlag(c.Database)
	fix, setup := "fix "+c.Finding+database, "setup"+database
	return "pgtempest " + [Jobs]string{
		Fix:               fix,
		EndSession:        fmt.Sprintf("%s --pid %d", fix, c.PID),
		Rewrite:           fix + " --rewrite",
		Recycle:           fix + " --recycle",
		Setup:             setup,
		Resize:            fmt.Sprintf("%s --size %dM", setup, (c.Size+units.MiB-1)/units.MiB),
		KeepCatalogsSmall: "watch --vacuum-catalogs --enable",
		Doctor:            "doctor",
		Bench:             "bench",
		BenchLevers:       "bench --levers",
	}[c.Job]
}

// DatabaseFlag is the part of a line that names a database: " -d erp", or nothing for no name.
func DatabaseFlag(name string) string {
	if name == "" {
		return ""
	}
	return " -d " + databaseArgument(name)
}

// databaseArgument writes a name so that it can be copied from a screen into a shell.
func databaseArgument(name string) string {
	if strings.Contains(name, "=") || strings.Contains(name, "://") { // -d would take it for a connection string
		name = "dbname='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(name) + "'"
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

// RevertLine is the command line that restores a setting which fix has changed in a database.
func RevertLine(setting, database string) string {
	command := Command{Job: Fix, Finding: "spilling", Database: database}
	if setting == "temp_buffers" {
		command.Finding = "temp-buffers"
	}
	return command.Line() + " --revert"
}
