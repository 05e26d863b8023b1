package pgstat

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
)

const routesSQL = `
	select pg_get_userbyid(pair.role)::text, pair.database,
	       array(select oid from pg_tablespace where has_tablespace_privilege(pair.role, oid, 'create'))
	from unnest($1::oid[], $2::oid[]) pair(role, database) order by 1, 2`

type routeRow struct {
	Role     string
	Database uint32
	Granted  []uint32
}

type routeReader struct {
	conns    *monitorConns
	server   *source[serverFacts]
	sessions *source[sessionList]
	ramDisks *source[[]ramDisk]
}

func (r routeReader) read(ctx context.Context, meter *pace.Meter) ([]Route, error) {
	disks, err := r.ramDisks.Require(ctx)
	if err != nil || len(disks) == 0 {
		return nil, err
	}
	list, err := r.sessions.Require(ctx)
	if err != nil {
		return nil, err
	}
	var roles, databases []uint32
	seen := map[[2]uint32]bool{}
	for _, b := range list.sessions {
		if pair := [2]uint32{b.role, b.database}; b.role != 0 && !seen[pair] {
			seen[pair], roles, databases = true, append(roles, b.role), append(databases, b.database)
		}
	}
	var rows []routeRow
	var setting routing.Setting
	err = r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		if setting, err = routing.Read(ctx, conn); err == nil {
			rows, err = connect.Rows[routeRow](ctx, conn, routesSQL, roles, databases)
		}
		return err
	})
	facts := r.server.Fresh().Value
	routes := make([]Route, len(rows))
	for i, row := range rows {
		routes[i] = Route{row.Role, facts.databaseName(row.Database), row.obstacle(setting, disks, facts)}
	}
	return routes, err
}

func (r routeRow) obstacle(setting routing.Setting, disks []ramDisk, facts serverFacts) Obstacle {
	disks = slices.DeleteFunc(slices.Clone(disks), func(d ramDisk) bool { return d.database != 0 && d.database != r.Database })
	if len(disks) == 0 {
		return NoRAMDisk
	}
	obstacle := NoObstacle
	value, overridden := setting.For(facts.databaseName(r.Database), r.Role)
	for _, name := range cmp.Or(value, `""`).Entries() {
		i := slices.IndexFunc(disks, func(d ramDisk) bool { return facts.tablespaces[d.tablespace].Name == name })
		switch {
		case i < 0 && overridden:
			return Overridden
		case i < 0:
			return NotSet
		case !slices.Contains(r.Granted, disks[i].tablespace):
			obstacle = NotGranted
		}
	}
	return obstacle
}
