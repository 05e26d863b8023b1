package systemd

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// FollowOption is the option that needs more of systemd than the unit gives.
const FollowOption = "--follow-server"

// A Config is how the service is to run.
type Config struct {
	Program         string
	Address         connect.Address
	StateDir, Fstab string
	Options         []string
	ServerUnit      string // empty if the server has none
	// KeepConnection leaves the host, role and database of an existing drop-in as they are.
	KeepConnection bool
}

var (
	optionsLine    = regexp.MustCompile(`(?m)^Environment="OPTIONS=(.*)"$`)
	connectionLine = regexp.MustCompile(`(?m)^Environment=("?PGHOST=.*)$`)
)

// Options returns the options that the service has now.
func (s Service) Options() []string {
	if line := optionsLine.FindStringSubmatch(contentOf(s.dropInPath())); line != nil {
		return strings.Fields(line[1])
	}
	return nil
}

// following lets the service mount for the whole host.
const following = `# It is ready once it has dealt with the RAM disks.
Type=notify
TimeoutStartSec=20
# It unmounts, makes the server's directories, and removes stale temp files from them.
CapabilityBoundingSet=CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER
SystemCallFilter=@chown umount2
# Each of these would give it a mount namespace, and the server would not see its mounts.
ProtectSystem=no
ProtectHome=no
PrivateDevices=no
PrivateIPC=no
ProtectControlGroups=no
ProtectHostname=no
ProtectKernelLogs=no
ProtectKernelModules=no
ProtectKernelTunables=no
`

// DropIn returns the file that makes the service run as c says.
func (s Service) DropIn(c Config) File {
	current := contentOf(s.dropInPath())
	command := []string{c.Program, "watch", fmt.Sprint("--port=", c.Address.Port), "--state-dir=" + c.StateDir, "--fstab=" + c.Fstab}
	order := c.order(command)
	for i := 1; i < len(command); i++ {
		command[i] = strings.ReplaceAll(command[i], "$", "$$")
	}
	connection := words("PGHOST="+c.Address.Host, "PGUSER="+c.Address.User)
	if c.Address.Database != "" {
		connection += " " + word("PGDATABASE="+c.Address.Database)
	}
	if line := connectionLine.FindStringSubmatch(current); line != nil && c.KeepConnection {
		connection = line[1]
	}
	access := "ReadWritePaths=" + words(c.StateDir) + "\n"
	if c.follows() {
		access = following
	}
	return File{s.dropInPath(), current, fmt.Sprintf("%s%s[Service]\nExecStart=\nExecStart=%s $OPTIONS\nEnvironment=%s\nEnvironment=\"OPTIONS=%s\"\n%s",
		ownMark, order, words(command...), connection, strings.Join(c.Options, " "), access)}
}

func (c Config) follows() bool { return slices.Contains(c.Options, FollowOption) }

// After a power cut, Debian does not start a server whose stale pid now belongs to
// a process or thread with this word in its command line. So the connection
// goes in the environment, and a service that has the word anyway starts later.
var looksLikeAServer = regexp.MustCompile(`\bpostgres\b`)

// order starts a follower before the server's unit, since Patroni may begin with a rewind.
func (c Config) order(command []string) string {
	mistakable := looksLikeAServer.MatchString(strings.Join(slices.Concat(command, c.Options), " "))
	switch {
	case c.ServerUnit == "":
	case mistakable && (!c.follows() || strings.HasPrefix(c.ServerUnit, "postgresql@")):
		return "[Unit]\nAfter=" + c.ServerUnit + "\n"
	case c.follows():
		return "[Unit]\nBefore=" + c.ServerUnit + "\n"
	}
	return ""
}

// words quotes texts so that systemd expands nothing in them. Only a command line has variables.
func words(texts ...string) string {
	var quoted []string
	for _, text := range texts {
		quoted = append(quoted, word(text))
	}
	return strings.Join(quoted, " ")
}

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
