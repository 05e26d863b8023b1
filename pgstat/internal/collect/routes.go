package collect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Slow, (*routeReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]pgstat.Route]) { to.Routes = r })

const routesSQL = `
	select pg_get_userbyid(pair.role)::text, pair.database,
	       array(select oid from pg_tablespace where has_tablespace_privilege(pair.role, oid, 'create'))
	from unnest($1::oid[], $2::oid[]) pair(role, database) order by 1, 2`

type routeRow struct {
	Role     string
	Database uint32
	Granted  []uint32
}

// A routeReader asks again when a role is new to a database, and otherwise only when the facts of the server were read.
type routeReader struct {
	pairs map[[2]uint32]bool // of a role and a database
	asked time.Time
}

func (rr *routeReader) read(ctx context.Context, r Run) ([]pgstat.Route, error) {
	disks, err := RAMDisks.Require(ctx, r)
	if err != nil || len(disks) == 0 {
		rr.pairs = nil
		return nil, err
	}
	list, err := Sessions.Require(ctx, r)
	if err != nil {
		rr.pairs = nil
		return nil, err
	}
	var roles, databases []uint32
	pairs := map[[2]uint32]bool{}
	for _, b := range list.Sessions {
		if pair := [2]uint32{b.Role, b.DatabaseOID}; b.Role != 0 && !pairs[pair] {
			pairs[pair], roles, databases = true, append(roles, b.Role), append(databases, b.DatabaseOID)
		}
	}
	server := Server.Fresh(r)
	if r.Effort < pgstat.Complete && rr.pairs != nil && maps.Equal(pairs, rr.pairs) && rr.asked.After(server.At) {
		return nil, schedule.ErrNoNews
	}
	setting, errSetting := connect.Ask(ctx, r, routing.Read)
	rows, err := connect.Rows[routeRow](ctx, r, routesSQL, roles, databases)
	if err := cmp.Or(errSetting, err); err != nil {
		rr.pairs = nil
		return nil, err
	}
	rr.pairs, rr.asked = pairs, time.Now()
	routes := make([]pgstat.Route, len(rows))
	for i, row := range rows {
		obstacle := row.obstacle(setting, TablespacesInRAM(disks, row.Database), server.Value)
		routes[i] = pgstat.Route{Role: row.Role, Database: server.Value.database(row.Database).Name, Obstacle: obstacle}
	}
	return routes, nil
}

func (r routeRow) obstacle(setting routing.Setting, inRAM []uint32, facts ServerFacts) pgstat.Obstacle {
	if len(inRAM) == 0 {
		return pgstat.NoRAMDisk
	}
	obstacle := pgstat.NoObstacle
	value, overridden := setting.For(facts.database(r.Database).Name, r.Role)
	for _, name := range cmp.Or(value, `""`).Entries() {
		i := slices.IndexFunc(inRAM, func(oid uint32) bool { return facts.tablespaces[oid].Name == name })
		switch {
		case i < 0 && overridden:
			return pgstat.Overridden
		case i < 0:
			return pgstat.NotSet
		case !slices.Contains(r.Granted, inRAM[i]):
			obstacle = pgstat.NotGranted
		}
	}
	return obstacle
}
