package setup

import (
	"context"
	"strconv"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// A Server is what any one of its databases can tell about a cluster.
type Server struct {
	Version     int
	SystemID    uint64
	Standby     bool
	Databases   []Database
	Tablespaces []Tablespace // those with a location of their own
	Setting     routing.Setting

	catalogVersion int
}

// A Database is one of the server's.
type Database struct {
	OID         uint32
	Name        string
	Connectable bool
	Tablespace  uint32
}

// A Tablespace is one of the server's.
type Tablespace struct {
	OID      uint32
	Name     string
	Location string // free of symlinks, once the host has been read
	Declared string // the location as the server has it
	Comment  string
	Grantees []string
}

// ReadServer reads all of a Server but its Setting.
func ReadServer(ctx context.Context, conn *connect.Conn) (Server, error) {
	control, err := connect.Row[struct {
		Standby  bool
		Catalog  int
		SystemID int64
	}](ctx, conn, `select pg_is_in_recovery(), catalog_version_no, system_identifier from pg_control_system()`)
	if err != nil {
		return Server{}, err
	}
	s := Server{Version: conn.VersionNum, SystemID: uint64(control.SystemID), Standby: control.Standby, catalogVersion: control.Catalog}
	// A limit of -2 marks a database whose DROP was interrupted.
	s.Databases, err = connect.Rows[Database](ctx, conn,
		`select oid, datname, datallowconn and datconnlimit <> -2, dattablespace from pg_database order by datname`)
	if err != nil {
		return Server{}, err
	}
	s.Tablespaces, err = connect.Rows[Tablespace](ctx, conn, `
		select oid, spcname, location, location, coalesce(shobj_description(oid, 'pg_tablespace'), ''),
		       array(select distinct case when grantee = 0 then 'public' else pg_get_userbyid(grantee)::text end
		             from aclexplode(spcacl) where grantee <> spcowner order by 1)
		from pg_tablespace, pg_tablespace_location(oid) location where location like '/%' order by oid`)
	return s, err
}

// VersionDirName is built from numbers: root acts on the path, so no text of the server's may be in it.
func (s Server) VersionDirName() string {
	return postmaster.VersionDirName(strconv.Itoa(s.Version/10000), uint32(s.catalogVersion))
}

// DatabaseNamed returns nil if there is none.
func (s Server) DatabaseNamed(name string) *Database {
	return lists.Find(s.Databases, func(d Database) bool { return d.Name == name })
}

// TablespaceNamed returns nil if there is none.
func (s Server) TablespaceNamed(name string) *Tablespace {
	return lists.Find(s.Tablespaces, func(t Tablespace) bool { return t.Name == name })
}

// TablespaceAt returns nil if there is none.
func (s Server) TablespaceAt(location string) *Tablespace {
	return lists.Find(s.Tablespaces, func(t Tablespace) bool { return t.Location == location })
}

// Everybody is the role name that stands for PUBLIC.
const Everybody = "public"

// A Role is one that exists, or [Everybody].
type Role struct {
	OID     uint32
	Name    string
	Granted []uint32 // the tablespaces that it may use
}

// ReadRoles returns those of the named roles that exist, in order. The names
// travel as bytes, since each is in the encoding of the database where it was made.
func ReadRoles(ctx context.Context, conn connect.Querier, names []string) ([]Role, error) {
	raw := lists.Map(names, func(name string) []byte { return []byte(name) })
	return connect.Rows[Role](ctx, conn, `
		select r.oid, rolname, array(select t.oid from pg_tablespace t where has_tablespace_privilege(rolname, t.oid, 'create'))
		from (select oid, rolname from pg_roles union all select 0, 'public') r
		where textsend(rolname::text) = any($1::bytea[]) order by rolname`, raw)
}
