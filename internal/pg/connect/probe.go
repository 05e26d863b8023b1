package connect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A probe finds a way into one server and lists its databases.
type probe struct {
	flags       Flags
	anyDatabase bool
	patience    time.Duration
}

func (p probe) run(ctx context.Context, server Config) ([]Choice, error) {
	if p.anyDatabase {
		server = server.In(MaintenanceDatabase)
	}
	// Root is seldom a role, but may act as the server's own account.
	owner, _, ok := socketOwner(server.socket())
	if ok && server.options["user"] == "" && os.Geteuid() == 0 {
		asOwner := server
		asOwner.options, asOwner.User = server.options.with("user", owner), owner
		if found, err := p.login(ctx, asOwner); !HasCode(err, invalidAuthorization) {
			return found, err
		}
	}
	return p.login(ctx, server)
}

func (p probe) login(ctx context.Context, server Config) ([]Choice, error) {
	config, err := server.options.driverConfig()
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
	server.options = server.options.with("password", password)
	return p.list(ctx, server)
}

func (p probe) list(ctx context.Context, server Config) ([]Choice, error) {
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	address, elsewhere := server.Address, server
	if p.anyDatabase {
		// Any name but the maintenance database's own spares a visit to template1.
		elsewhere = server.In("template1")
	}
	conn, err := elsewhere.DialMaintenance(ctx, Purpose{Name: "probe", LockTimeout: p.patience / 2})
	var databases []database
	if err == nil {
		defer conn.Close()
		databases, err = Rows[database](ctx, conn, databasesSQL)
	}
	switch {
	case troubled(err):
		return []Choice{{Config: server, Trouble: err}}, nil
	case err != nil:
		return nil, err
	case conn.Pooled:
		// A pooler has its own names for databases.
		return []Choice{{Config: server}}, nil
	}

	var found []Choice
	for _, d := range databases {
		if !d.Template || d.Name == address.Database {
			found = append(found, Choice{Config: server.In(d.Name), Sessions: d.Sessions})
		}
	}
	if !p.anyDatabase && !slices.ContainsFunc(found, func(c Choice) bool { return c.Database == address.Database }) {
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
