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

	"github.com/jackc/pgx/v5/pgconn"
)

// A probe finds a way into one server and lists its databases.
type probe struct {
	flags    Flags
	given    chosen
	patience time.Duration
}

func (p probe) run(ctx context.Context, server string) ([]Choice, error) {
	if !p.given.database {
		server = With(server, "dbname", MaintenanceDatabase)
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
	elsewhere := server
	if !p.given.database {
		// Any name but the maintenance database's own spares a visit to template1.
		elsewhere = With(server, "dbname", "template1")
	}
	conn, err := DialMaintenanceDB(ctx, elsewhere, Purpose{Name: "probe", LockTimeout: p.patience / 2})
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
