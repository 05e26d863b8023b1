package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/postmaster"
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

// A Choice is a database to watch. Its ConnString may hold a password.
type Choice struct {
	Address
	ConnString string
	Sessions   int64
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

// socketDirectories are where Debian, RHEL and source builds put the socket.
var socketDirectories = []string{"/var/run/postgresql", "/tmp"}

// Resolve turns flags into connection strings, and fills what the operator left
// out from what runs on this host. A server that does not answer within
// patience is returned with its Trouble.
func Resolve(ctx context.Context, flags Flags, patience time.Duration) (Choices, error) {
	base := flags.connString()
	given := chosenIn(base)
	servers := []string{base}
	if !given.server {
		if found := localServers(base); len(found) > 0 {
			servers = found
		}
	}

	choices := Choices{GuessedDatabase: !given.database}
	var firstErr error
	for _, server := range servers {
		p := probe{flags: flags, given: given, patience: patience}
		found, err := p.run(ctx, server)
		choices.GuessedServer = choices.GuessedServer || len(found) > 0 && len(choices.All) > 0
		choices.All = append(choices.All, found...)
		firstErr = cmp.Or(firstErr, err)
	}
	if len(choices.All) == 0 {
		return Choices{}, firstErr
	}
	wanted, _ := AddressOf(base) // it parsed for the probe
	rank := func(c Choice) int64 {
		if given.database && c.Database == wanted.Database {
			return 1<<32 + c.Sessions
		}
		return c.Sessions
	}
	slices.SortStableFunc(choices.All, func(a, b Choice) int { return cmp.Compare(rank(b), rank(a)) })
	return choices, nil
}

func (f Flags) connString() string {
	connString := f.Database
	if connString != "" && !isURI(connString) && !strings.Contains(connString, "=") {
		connString = With("", "dbname", connString)
	}
	// As in psql, a connection string wins over the flags.
	inString := parameterPattern.FindAllStringSubmatch(connString, -1)
	userInfo, rest := "", ""
	if isURI(connString) {
		userInfo, rest = splitURI(connString)
	}
	authority, _, _ := strings.Cut(strings.Replace(rest, "?", "/", 1), "/")
	for _, flag := range []struct {
		key, value string
		inURI      bool
	}{
		{"host", f.Host, authority != "" && authority[0] != ':'},
		{"port", f.Port, strings.LastIndex(authority, ":") > strings.LastIndex(authority, "]")},
		{"user", f.User, userInfo != ""},
	} {
		taken := flag.inURI || slices.ContainsFunc(inString, func(m []string) bool { return m[1] == flag.key })
		if flag.value != "" && !taken {
			connString = With(connString, flag.key, flag.value)
		}
	}
	return connString
}

// localServers lists the sockets in the usual places. Anybody can put one in
// /tmp, so only those of the postgres account and of this user count there.
func localServers(base string) []string {
	var servers []string
	seen := map[string]bool{}
	for _, dir := range socketDirectories {
		sockets, _ := filepath.Glob(dir + "/.s.PGSQL.*") // the pattern is constant
		for _, socket := range sockets {
			port := strings.TrimPrefix(filepath.Ext(socket), ".")
			owner, uid, ok := socketOwner(socket)
			trusted := dir != "/tmp" || owner == "postgres" || int(uid) == os.Geteuid()
			if ok && trusted && !seen[port] && postmaster.OwnsSocket(socket) {
				seen[port] = true
				servers = append(servers, With(With(base, "host", dir), "port", port))
			}
		}
	}
	return servers
}

// A probe finds a way into one server and lists its databases.
type probe struct {
	flags    Flags
	given    chosen
	patience time.Duration
}

func (p probe) run(ctx context.Context, server string) ([]Choice, error) {
	if !p.given.database {
		server = With(server, "dbname", maintenanceDatabase)
	}
	address, err := AddressOf(server)
	if err != nil {
		return nil, err
	}
	// Root is seldom a role, but may act as the server's own account.
	_, socket := pgconn.NetworkAddress(address.Host, address.Port)
	if owner, _, ok := socketOwner(socket); ok && !p.given.user && os.Geteuid() == 0 {
		found, err := p.login(ctx, With(server, "user", owner))
		if !HasCode(err, invalidAuthorization) {
			return found, err
		}
	}
	return p.login(ctx, server)
}

func (p probe) login(ctx context.Context, server string) ([]Choice, error) {
	config, err := parse(server)
	if err != nil {
		return nil, err
	}
	if !p.flags.AskPassword || p.flags.Prompt == nil {
		found, err := p.list(ctx, server)
		if !wantsPassword(err) || config.Password != "" || p.flags.Prompt == nil {
			return found, err
		}
	}
	password, err := p.flags.Prompt(config.User)
	if err != nil {
		return nil, err
	}
	return p.list(ctx, With(server, "password", password))
}

func (p probe) list(ctx context.Context, server string) ([]Choice, error) {
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	address, err := AddressOf(server)
	if err != nil {
		return nil, err
	}
	lookoutString := server
	if !p.given.database {
		// Any name but the maintenance database's own spares a visit to template1.
		lookoutString = With(server, "dbname", "template1")
	}
	conn, err := Lookout(ctx, lookoutString, Purpose{Name: "probe", LockTimeout: p.patience / 2})
	var databases []database
	if err == nil {
		defer conn.Close()
		databases, err = Rows[database](ctx, conn, databasesSQL)
	}
	switch {
	case troubled(err):
		return []Choice{{Address: address, ConnString: server, Trouble: err}}, nil
	case err != nil:
		return nil, err
	case conn.Pooled:
		// A pooler has its own names for databases.
		return []Choice{{Address: address, ConnString: server}}, nil
	}

	var found []Choice
	for _, d := range databases {
		choice := Choice{Address: address, ConnString: With(server, "dbname", d.Name), Sessions: d.Sessions}
		choice.Database = d.Name
		if !d.Template || d.Name == address.Database {
			found = append(found, choice)
		}
	}
	if p.given.database && !slices.ContainsFunc(found, func(c Choice) bool { return c.Database == address.Database }) {
		return nil, missingDatabase(address, found)
	}
	if len(found) == 0 {
		return nil, errors.New("this role may connect to no database: name another role with -U")
	}
	return found, nil
}

type database struct {
	Name     string
	Template bool
	Sessions int64
}

const databasesSQL = `
	select datname, datistemplate, (pg_stat_get_db_numbackends(oid) - (datname = current_database())::int)::int8
	from pg_database
	where datallowconn and has_database_privilege(oid, 'connect')
	order by datname = 'postgres', datname`

func missingDatabase(address Address, found []Choice) error {
	const mostNames = 8
	var names []string
	for _, choice := range found[:min(len(found), mostNames)] {
		names = append(names, strconv.Quote(choice.Database))
	}
	return fmt.Errorf("database %q does not exist on port %d, or role %q may not connect to it: use -d with one of %s",
		address.Database, address.Port, address.User, strings.Join(names, ", "))
}
