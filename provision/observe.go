package provision

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// An observer reads a server and its host, and refuses what no plan can work with.
type observer struct {
	setup.Observed
	target  Target
	db      *lazyConn
	checker setup.Checker
	move    move
	// The connection's own role and database.
	role     setup.Role
	database string
}

func (t Target) newObserver(db *lazyConn) *observer {
	return &observer{target: t, db: db, checker: setup.Checker{Visit: db.visit}}
}

// An observation fills in one part and says what it found.
type observation struct {
	name string
	run  func(context.Context) (string, error)
}

// observations are in order: each needs those before it.
func (o *observer) observations() []observation {
	return []observation{
		{"Server", o.observeServer},
		{"Host", o.observeHost},
		{"fstab", o.observeFstab},
		{"Stored setup", o.observeRecord},
		{"temp_tablespaces", o.observeSetting},
	}
}

func (t Target) observe(ctx context.Context, db *lazyConn) (*observer, error) {
	o := t.newObserver(db)
	for _, observation := range o.observations() {
		if _, err := observation.run(ctx); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func (o *observer) observeServer(ctx context.Context) (string, error) {
	conn, err := o.db.to(ctx, anyDatabase)
	if err != nil {
		return "", err
	}
	if err := checkDirect(conn); err != nil {
		return "", err
	}
	const oldest = 130000
	if conn.VersionNum < oldest {
		return "", refuse("upgrade to 13 or later", "PostgreSQL %d is too old", conn.VersionNum/10000)
	}
	self, err := connect.Row[struct {
		OID            uint32
		Role, Database string
		Superuser      bool
	}](ctx, conn, `select oid, rolname, current_database(), rolsuper from pg_roles where rolname = current_user`)
	if err != nil {
		return "", err
	}
	o.role, o.database = (setup.Role{OID: self.OID, Name: self.Role}), self.Database
	if !self.Superuser {
		return "", refuse("run with sudo on the database host, or name a superuser with -U",
			"role %q is not a superuser, and only a superuser can manage a tablespace", self.Role)
	}
	if err := awaitKilledRun(ctx, conn); err != nil {
		return "", err
	}
	o.Server, err = setup.ReadServer(ctx, conn)
	return fmt.Sprintf("PostgreSQL %s, as superuser %s", units.Version(o.Version), self.Role), err
}

func checkDirect(conn *connect.Conn) error {
	if conn.Pooled {
		return refuse("connect to the server's own port or socket", "this connection goes through a pooler")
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
	for deadline := time.Now().Add(lockTimeout + time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		unfinished, err := connect.Value[bool](ctx, conn, unfinishedSQL, names)
		if err != nil || !unfinished {
			return err
		}
	}
	return nil
}

func (o *observer) observeHost(ctx context.Context) (string, error) {
	process, err := o.db.server(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return "", needsRoot()
	case errors.Is(err, postmaster.ErrElsewhere),
		err == nil && (!postmaster.SameFile("/", process.Path("/")) || !postmaster.SameFile(process.DataDir, process.Proc("cwd"))):
		return "", refuse("run pgtempest where the server's files are; a container gets its tmpfs from its own definition",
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

func (o *observer) observeFstab(context.Context) (_ string, err error) {
	o.Fstab, err = fstab.Read(o.target.Fstab)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", refuse("create it empty, or name another with --fstab", "%s does not exist", o.target.Fstab)
	case err != nil:
		return "", refuse("check that --fstab names the right file", "fstab cannot be read (%v)", err)
	}
	return o.Fstab.Path, nil
}

func (o *observer) observeRecord(context.Context) (_ string, err error) {
	o.StateDir = state.Dir(o.target.StateDir)
	if o.Records, err = o.StateDir.Setups(); err != nil {
		return "", refuse("nothing can be planned until it is readable", "the state directory cannot be used (%v)", err)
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

func (o *observer) observeSetting(ctx context.Context) (_ string, err error) {
	o.Setting, err = readSetting(ctx, o.db)
	if err != nil || o.Setting.AfterReload.Without() == "" {
		return "not set", err
	}
	return string(o.Setting.AfterReload.Without()), nil
}

func readSetting(ctx context.Context, db *lazyConn) (routing.Setting, error) {
	conn, err := db.to(ctx, anyDatabase)
	if err != nil {
		return routing.Setting{}, err
	}
	return routing.Read(ctx, conn)
}

func needsRoot() *RefusalError {
	return refuse("run pgtempest with sudo", "making the directory, editing fstab and mounting need root")
}

// checkPrivileges refuses, before the first step, what would fail at a later one.
func (t Target) checkPrivileges() error {
	if !safedir.MayMount() {
		return needsRoot()
	}
	return t.checkJournal()
}

func (t Target) checkJournal() error {
	if err := state.Dir(t.StateDir).Writable(); err != nil {
		return refuse("name a directory that this account can write to with --state-dir", "the journal cannot be kept (%v)", err)
	}
	return nil
}

// newRecordedPlan begins a plan that keeps record stored while it runs.
func newRecordedPlan(place setup.Place, title string, record *state.Setup) *Plan {
	title = fmt.Sprintf("%s, for the server on port %d", title, place.Process.Port)
	save := func(run *state.Run) error {
		record.Unfinished = run
		return place.StateDir.Save(*record)
	}
	return &Plan{
		Title: title, exclusive: place.Process.DataDir,
		remember: func(run state.Run) error { return save(&run) },
		finish:   func() error { return save(nil) },
	}
}

// stoppedAt reports whether the last run stopped at one of these steps.
func stoppedAt(place setup.Place, steps ...string) bool {
	return place.Stored != nil && place.Stored.Unfinished != nil && slices.Contains(steps, place.Stored.Unfinished.Step)
}
