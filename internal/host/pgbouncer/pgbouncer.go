// Package pgbouncer finds the PgBouncers on this host that lead to a server, from their configuration files.
package pgbouncer

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// A pooler keeps nothing else of its file, which may hold passwords.
type pooler struct {
	account, socketDir, port string
	// pools has the name of the server's database for each name that clients use. "*" stands for all the others.
	pools map[string]string
}

// Poolers are those in front of one server.
type Poolers []pooler

// Find leaves out a process of any other account than root's, the server's or PgBouncer's own,
// since anybody can give a program that name.
func Find(server postmaster.Process) (found Poolers) {
	known := map[string]bool{} // a name is looked up once
	isServer := func(host string) bool {
		host = strings.TrimSpace(host)
		if _, ok := known[host]; !ok {
			known[host] = server.IsAt(host, server.Port)
		}
		return known[host]
	}
	for _, process := range postmaster.Named("pgbouncer") {
		var stat syscall.Stat_t
		if syscall.Stat(process.Proc(""), &stat) != nil {
			continue
		}
		account, err := user.LookupId(strconv.Itoa(int(stat.Uid)))
		if err != nil || stat.Uid != 0 && int(stat.Uid) != server.UID && account.Username != "pgbouncer" {
			continue
		}
		if p := parse(configurationOf(process), server.Port, isServer); len(p.pools) > 0 {
			p.account = account.Username
			found = append(found, p)
		}
	}
	return found
}

// configurationOf is empty if the file cannot be read.
func configurationOf(process postmaster.Process) string {
	commandLine, _ := os.ReadFile(process.Proc("cmdline")) // it may have ended
	args := strings.Split(strings.TrimRight(string(commandLine), "\x00"), "\x00")
	name := args[len(args)-1]
	i := slices.IndexFunc(args, func(arg string) bool { return strings.HasSuffix(arg, ".ini") })
	if i >= 0 {
		name = args[i]
	}
	const mostFiles = 100
	left := mostFiles
	var withIncludes func(name string) string
	withIncludes = func(name string) string {
		if left--; left < 0 {
			return ""
		}
		return includeLine.ReplaceAllStringFunc(readFile(process, name), func(line string) string {
			return withIncludes(includeLine.FindStringSubmatch(line)[1])
		})
	}
	return withIncludes(name)
}

func readFile(process postmaster.Process, name string) string {
	const largest = 1 << 20
	path := process.Proc("cwd/" + name)
	if filepath.IsAbs(name) {
		path = process.Path(name)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, largest)) // what was read is still of use
	return string(content)
}

var (
	settingLine = regexp.MustCompile(`^("(?:[^"]|"")+"|[^\s;#=]+)\s*=\s*(.*)$`)
	includeLine = regexp.MustCompile(`(?m)^[ \t]*%include[ \t]+(.*?)[ \t\r]*$`)
	parameter   = regexp.MustCompile(`(\w+)\s*=\s*('(?:[^']|'')*'|\S+)`)
)

func parse(configuration string, serverPort uint16, isServer func(host string) bool) pooler {
	p, section := pooler{socketDir: "/tmp", port: "6432", pools: map[string]string{}}, ""
	for line := range strings.Lines(configuration) {
		line = strings.TrimSpace(line)
		switch setting := settingLine.FindStringSubmatch(line); {
		case strings.HasPrefix(line, "["):
			section = line
		case setting == nil:
		case section == "[pgbouncer]" && setting[1] == "listen_port":
			p.port = setting[2]
		case section == "[pgbouncer]" && setting[1] == "unix_socket_dir":
			p.socketDir = setting[2]
		case section == "[databases]":
			if database, ours := destination(setting[2], serverPort, isServer); ours {
				name := unquote(setting[1], `"`)
				p.pools[name] = cmp.Or(database, name)
			}
		}
	}
	return p
}

func destination(parameters string, serverPort uint16, isServer func(host string) bool) (database string, ours bool) {
	host, port := "", "5432"
	for _, match := range parameter.FindAllStringSubmatch(parameters, -1) {
		switch value := unquote(match[2], "'"); match[1] {
		case "host":
			host = value
		case "port":
			port = value
		case "dbname":
			database = value
		}
	}
	// With no host, it takes a socket.
	return database, port == fmt.Sprint(serverPort) && (host == "" || slices.ContainsFunc(strings.Split(host, ","), isServer))
}

func unquote(text, mark string) string {
	if len(text) < 2 || !strings.HasPrefix(text, mark) {
		return text
	}
	return strings.ReplaceAll(text[1:len(text)-1], mark+mark, mark)
}

var plainName = regexp.MustCompile(`^\w+$`)

// Reconnect returns the shell line that has the poolers renew their connections to a database, or "" if none leads to it.
// PgBouncer lets its own account in as the role pgbouncer, with no password.
func (all Poolers) Reconnect(database string) string {
	var lines []string
	for _, p := range all {
		var names []string
		for name, leadsTo := range p.pools {
			if _, taken := p.pools[database]; leadsTo == database {
				names = append(names, name)
			} else if leadsTo == "*" && !taken {
				names = append(names, database)
			}
		}
		if len(names) == 0 || p.socketDir == "" {
			continue
		}
		words := []string{"sudo", "-u", p.account, "psql", "-h", p.socketDir, "-p", p.port, "-U", "pgbouncer", "pgbouncer"}
		for _, name := range slices.Sorted(slices.Values(names)) {
			if !plainName.MatchString(name) {
				name = quote.Identifier(name)
			}
			words = append(words, "-c", "RECONNECT "+name)
		}
		lines = append(lines, quote.Shell(words...))
	}
	return strings.Join(lines, " && ")
}
