package systemd

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// A Config is how the service is to run.
type Config struct {
	Program                  string
	Address                  connect.Address
	DataDir, StateDir, Fstab string
	Flags                    []string
	ServerUnit               string // empty if the server has none
	// KeepConnection leaves the host, role and database of an existing drop-in as they are.
	KeepConnection bool
}

var (
	flagsLine      = regexp.MustCompile(`(?m)^Environment="OPTIONS=(.*)"$`)
	connectionLine = regexp.MustCompile(`(?m)^Environment=("?PGHOST=.*)$`)
	dataDirLine    = regexp.MustCompile(`(?m)^X-DataDirectory=(.*)$`) // systemd ignores a key that begins with X-
)

// stored returns what a line of the drop-in holds, or nothing if there is no such line.
func (s Service) stored(line *regexp.Regexp) string {
	if match := line.FindStringSubmatch(contentOf(s.dropInPath())); match != nil {
		return match[1]
	}
	return ""
}

// Flags returns the flags that the service has now.
func (s Service) Flags() []string { return strings.Fields(s.stored(flagsLine)) }

// DataDir is empty for a service that knows its server only by the port.
func (s Service) DataDir() string {
	dir, _ := strconv.Unquote(s.stored(dataDirLine))
	return dir
}

const dropIn = `%s[Unit]
X-DataDirectory=%q
%s[Service]
ExecStart=
ExecStart=%s $OPTIONS
Environment=%s
Environment="OPTIONS=%s"
`

// DropIn returns the file that makes the service run as c says.
func (s Service) DropIn(c Config) File {
	command := []string{c.Program, "watch", "--data-dir=" + c.DataDir, "--state-dir=" + c.StateDir, "--fstab=" + c.Fstab}
	order := c.order(command)
	for i := 1; i < len(command); i++ {
		command[i] = strings.ReplaceAll(command[i], "$", "$$")
	}
	connection := words("PGHOST="+c.Address.Host, "PGUSER="+c.Address.User)
	if c.Address.Database != "" {
		connection += " " + word("PGDATABASE="+c.Address.Database)
	}
	kept := s.stored(connectionLine)
	if kept != "" && c.KeepConnection {
		connection = kept
	}
	wanted := fmt.Sprintf(dropIn, ownMark, c.DataDir, order, words(command...), connection, strings.Join(c.Flags, " "))
	return File{s.dropInPath(), contentOf(s.dropInPath()), wanted}
}

// After a power cut, Debian does not start a server whose stale pid now belongs to
// a process or thread with this word in its command line. So the connection
// goes in the environment, and a service that has the word anyway starts later.
var looksLikeAServer = regexp.MustCompile(`\bpostgres\b`)

// order starts the service before the server's unit, since Patroni may begin with a rewind.
func (c Config) order(command []string) string {
	mistakable := looksLikeAServer.MatchString(strings.Join(slices.Concat(command, c.Flags), " "))
	switch {
	case c.ServerUnit == "":
		return ""
	case mistakable && strings.HasPrefix(c.ServerUnit, "postgresql@"):
		return "After=" + c.ServerUnit + "\n"
	}
	return "Before=" + c.ServerUnit + "\n"
}

// words quotes texts so that systemd expands nothing in them. Only a command line has variables.
func words(texts ...string) string { return strings.Join(lists.Map(texts, word), " ") }

func word(text string) string {
	if quote.Shell(text) == text && !strings.Contains(text, "%") {
		return text
	}
	var quoted strings.Builder
	for _, b := range []byte(text) {
		switch {
		case b == '%':
			quoted.WriteString("%%")
		case b < ' ' || b > '~' || b == '"' || b == '\\':
			fmt.Fprintf(&quoted, `\x%02x`, b)
		default:
			quoted.WriteByte(b)
		}
	}
	return `"` + quoted.String() + `"`
}
