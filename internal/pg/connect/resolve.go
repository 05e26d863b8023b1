package connect

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// Flags are psql's connection options.
type Flags struct {
	Database    string // a name, a URI or a keyword/value string
	Host        string
	Port        string
	User        string
	AskPassword bool
	// Prompt asks for a role's password. Nil means never ask.
	Prompt func(role string) (string, error)
}

// Parse reads the flags and the environment, and asks no server.
func (f Flags) Parse() (Config, error) {
	connString, given := f.Database, options{"host": f.Host, "port": f.Port, "user": f.User}
	if !isURI(connString) && !strings.Contains(connString, "=") {
		connString, given["dbname"] = "", f.Database
	}
	maps.DeleteFunc(given, func(_, value string) bool { return value == "" })
	return parse(connString, given)
}

// A Choice is a database to watch.
type Choice struct {
	Config
	Sessions int64
	// Trouble is why the server, though it is there, took no connection.
	Trouble error
}

// Choices are the databases within reach, the wanted or else the busiest first.
type Choices struct {
	All []Choice
	// GuessedServer is set when there are several and the operator named none.
	GuessedServer   bool
	GuessedDatabase bool
}

// Resolve turns flags into configurations, and fills what the operator left
// out from what runs on this host. A server that does not answer within
// patience is returned with its Trouble.
func Resolve(ctx context.Context, flags Flags, patience time.Duration) (Choices, error) {
	base, err := flags.Parse()
	if err != nil {
		return Choices{}, err
	}
	servers := localServers(base)
	if len(servers) == 0 {
		servers = []Config{base}
	}

	choices := Choices{GuessedServer: len(servers) > 1, GuessedDatabase: base.NamedDatabase() == ""}
	var firstErr error
	for _, server := range servers {
		p := probe{flags: flags, anyDatabase: choices.GuessedDatabase, patience: patience}
		found, err := p.run(ctx, server)
		choices.All = append(choices.All, found...)
		firstErr = cmp.Or(firstErr, err)
	}
	if len(choices.All) == 0 {
		return Choices{}, firstErr
	}
	rank := func(c Choice) int64 {
		if c.Database == base.NamedDatabase() {
			return 1<<32 + c.Sessions
		}
		return c.Sessions
	}
	slices.SortStableFunc(choices.All, func(a, b Choice) int { return cmp.Compare(rank(b), rank(a)) })
	return choices, nil
}

// localServers lists the sockets in the usual places, if no host was named. Anybody can put
// one in /tmp, so only those of the postgres account and of this user count there.
func localServers(base Config) (servers []Config) {
	if base.NamesHost() {
		return nil
	}
	for _, dir := range postmaster.SocketDirs {
		sockets, _ := filepath.Glob(dir + "/.s.PGSQL." + cmp.Or(base.options["port"], "*")) // a bad port matches none
		for _, socket := range sockets {
			port := strings.TrimPrefix(filepath.Ext(socket), ".")
			owner, uid, ok := socketOwner(socket)
			trusted := dir != "/tmp" || owner == "postgres" || int(uid) == os.Geteuid()
			dataDir := postmaster.SocketDataDir(socket)
			config, err := base.options.with("host", dir).with("port", port).config()
			sameServer := func(other Config) bool {
				return other.Port == config.Port && postmaster.SocketDataDir(other.socket()) == dataDir
			}
			if err == nil && ok && trusted && !slices.ContainsFunc(servers, sameServer) && postmaster.OwnsSocket(socket) {
				servers = append(servers, config)
			}
		}
	}
	return servers
}
