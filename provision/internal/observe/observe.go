// Package observe reads what plans begin with.
package observe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// An Observer reads a server and its host, and refuses what no plan can work with.
type Observer struct {
	setup.Observed
	Target  provision.Target
	DB      *provision.DB
	Checker setup.Checker
	// The connection's own role and database.
	Role     setup.Role
	Database string
}

// New has read nothing yet.
func New(t provision.Target, db *provision.DB) *Observer {
	return &Observer{Target: t, DB: db, Checker: setup.Checker{Visit: db.Visit}}
}

// A Part reads one thing, and says what it found.
type Part struct {
	Name string
	Read func(*Observer, context.Context) (string, error)
}

// The parts.
var (
	Server  = Part{"Server", (*Observer).observeServer}
	Host    = Part{"Host", (*Observer).observeHost}
	Fstab   = Part{"fstab", (*Observer).observeFstab}
	Record  = Part{"Stored setup", (*Observer).observeRecord}
	Setting = Part{"temp_tablespaces", (*Observer).observeSetting}

	// All are in order: each may need those before it.
	All = []Part{Server, Host, Fstab, Record, Setting}
)

// Read returns an observer that has read some parts.
func Read(ctx context.Context, t provision.Target, db *provision.DB, parts ...Part) (*Observer, error) {
	o := New(t, db)
	for _, part := range parts {
		if _, err := part.Read(o, ctx); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func (o *Observer) observeServer(ctx context.Context) (string, error) {
	conn, err := o.DB.Open(ctx)
	if err != nil {
		return "", err
	}
	if err := CheckDirect(conn); err != nil {
		return "", err
	}
	const oldest = 130000
	if conn.VersionNum < oldest {
		return "", provision.Refuse("upgrade to 13 or later", "PostgreSQL %d is too old", conn.VersionNum/10000)
	}
	self, err := connect.Row[struct {
		OID            uint32
		Role, Database string
		Superuser      bool
	}](ctx, conn, `select oid, rolname, current_database(), rolsuper from pg_roles where rolname = current_user`)
	if err != nil {
		return "", err
	}
	o.Role, o.Database = (setup.Role{OID: self.OID, Name: self.Role}), self.Database
	if !self.Superuser {
		return "", provision.Refuse("run with sudo on the database host, or name a superuser with -U",
			"role %q is not a superuser, and only a superuser can manage a tablespace", self.Role)
	}
	if err := awaitKilledRun(ctx, conn); err != nil {
		return "", err
	}
	o.Server, err = setup.ReadServer(ctx, conn)
	return fmt.Sprintf("PostgreSQL %s, as superuser %s", units.Version(o.Version), self.Role), err
}

// CheckDirect refuses a connection through a pooler.
func CheckDirect(conn *connect.Conn) error {
	if conn.Pooled {
		return provision.Refuse("connect to the server's own port or socket", "this connection goes through a pooler")
	}
	return nil
}

// awaitKilledRun gives the last statement of a killed run a moment to end. The
// server still carries it out, which would change the facts beneath the new plan.
func awaitKilledRun(ctx context.Context, conn *connect.Conn) error {
	const unfinishedSQL = `
		select exists (select from pg_stat_activity a join pg_roles r on r.oid = usesysid
		               where rolsuper and application_name = any($1) and state = 'active'
		                 and query ~ '^(CREATE|DROP|ALTER|GRANT|REVOKE|COMMENT) ')`
	names := []string{connect.ApplicationName + " setup", connect.ApplicationName + " undo"}
	for deadline := time.Now().Add(provision.LockTimeout + time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		unfinished, err := connect.Value[bool](ctx, conn, unfinishedSQL, names)
		if err != nil || !unfinished {
			return err
		}
	}
	return nil
}

func (o *Observer) observeHost(ctx context.Context) (string, error) {
	process, err := o.DB.Postmaster(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return "", NeedsRoot()
	case errors.Is(err, postmaster.ErrElsewhere),
		err == nil && (!postmaster.SameFile("/", process.Path("/")) || !postmaster.SameFile(process.DataDir, process.Proc("cwd"))):
		return "", provision.Refuse("run pgtempest where the server's files are; a container gets its tmpfs from its own definition",
			"the server runs on another host or in a container, so the paths of this host are not its paths")
	case err != nil:
		return "", err
	}
	found := fmt.Sprintf("the server is pid %d here, in %s", process.PID, process.DataDir)
	if unit := process.Unit(); unit != "" {
		found += ", run by " + unit
	}
	return found, o.ReadHost(process)
}

func (o *Observer) observeFstab(context.Context) (_ string, err error) {
	o.Fstab, err = fstab.Read(o.Target.Fstab)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", provision.Refuse("create it empty, or name another with --fstab", "%s does not exist", o.Target.Fstab)
	case err != nil:
		return "", provision.Refuse("check that --fstab names the right file", "fstab cannot be read (%v)", err)
	}
	return o.Fstab.Path, nil
}

func (o *Observer) observeRecord(context.Context) (_ string, err error) {
	o.StateDir = state.Dir(o.Target.StateDir)
	if o.Records, err = o.StateDir.Setups(); err != nil {
		return "", provision.Refuse("nothing can be planned until it is readable", "the state directory cannot be used (%v)", err)
	}
	switch record := o.Record(); {
	case record == nil:
		return "none yet", nil
	case record.Unfinished != nil:
		return record.Unfinished.String() + ", and can be finished", nil
	default:
		return fmt.Sprintf("tablespace %s in %s", record.Name, record.Location), nil
	}
}

func (o *Observer) observeSetting(ctx context.Context) (_ string, err error) {
	o.Setting, err = connect.Ask(ctx, o.DB, routing.Read)
	if err != nil || o.Setting.AfterReload.Without() == "" {
		return "not set", err
	}
	return string(o.Setting.AfterReload.Without()), nil
}

// CheckSharesNothing refuses a server whose files and mounts another running server uses. One on another host passes.
func CheckSharesNothing(ctx context.Context, db *provision.DB) error {
	server, err := db.Postmaster(ctx)
	if errors.Is(err, postmaster.ErrElsewhere) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	if sharers := setup.SharersOf(server); len(sharers) > 0 {
		return RefuseShared(sharers[0])
	}
	return nil
}

// RefuseShared is the refusal for a server that shares a tablespace.
func RefuseShared(sharer setup.Sharer) error {
	return provision.Refuse(setup.StopSharing, "%s, and this could remove its files", sharer)
}

// NeedsRoot is the refusal for an account that cannot change the host.
func NeedsRoot() error {
	return provision.Refuse("run pgtempest with sudo", "making the directory, editing fstab and mounting need root")
}
