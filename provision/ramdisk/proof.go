package ramdisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// The trial's temp table is large enough to get a file on a 1C build too. All of it is rolled back.
const (
	trialTable     = "CREATE TEMP TABLE pgtempest_proof%s AS SELECT generate_series(1, 2000) AS id;"
	trialFileSQL   = "SELECT pg_relation_filepath('pgtempest_proof');"
	permanentTrial = "CREATE TABLE pgtempest_proof.permanent (id int PRIMARY KEY);"
	rollbackSQL    = "ROLLBACK;"
)

// planProbes tries each RAM disk before any application is sent there, so that
// SELinux or a unit's sandbox fails this statement and not theirs.
func (s *setupPlanner) planProbes(_ context.Context, gaps setup.Gaps) error {
	if s.Standby {
		return nil
	}
	disks := s.wanted.Disks
	if len(gaps.Of(setup.NotGranted, setup.WrongSetting)) == 0 {
		disks = gaps.Disks()
	}
	create := []string{"BEGIN;", fmt.Sprintf(trialTable, " TABLESPACE "+quote.Identifier(s.Name))}
	shown := slices.Concat(create, []string{trialFileSQL, rollbackSQL})
	for _, d := range disks {
		s.plan.Do("probe", "Test the RAM disk of database "+d.Name, shown, func(ctx context.Context) error {
			if _, err := tryTempTable(ctx, s.db, d, create); err != nil {
				return fmt.Errorf("the server cannot use %s; look at its unit's sandbox settings, and at SELinux or AppArmor denials: %w", d.Path, err)
			}
			return s.db.In(d.Name).Exec(ctx, rollbackSQL)
		})
	}
	return nil
}

// planProof ends every setup. A standby can make no table, so there it only looks at the mounts.
func (s *setupPlanner) planProof() {
	if s.Standby {
		s.plan.Do("confirm", "Check that the server sees the RAM disk", nil, func(ctx context.Context) error {
			return errors.Join(lists.Map(s.wanted.Disks, func(d setup.Disk) error { return s.confirmMount(ctx, d.Path) })...)
		})
		return
	}
	roles := slices.DeleteFunc(slices.Clone(s.wanted.Roles), func(role setup.Role) bool { return role.Name == setup.Everybody })
	if len(roles) == 0 {
		roles = []setup.Role{s.observer.Role}
	}
	names := lists.Brief(setup.Wanted{Roles: roles}.RoleNames())
	for _, d := range s.wanted.Disks {
		p := proof{db: s.db, disk: d, roles: roles, guardSchema: s.Guard().Schema}
		step := provision.Step{ID: "prove", Title: fmt.Sprintf("Check that a new connection to %s reaches RAM, as role %s", d.Name, names)}
		for _, role := range roles {
			step.Commands = append(step.Commands, beginAs(role, routing.List(quote.Identifier(s.Name)))...)
			step.Commands = append(step.Commands, fmt.Sprintf(trialTable, ""), trialFileSQL, permanentTrial, rollbackSQL)
		}
		s.plan.Add(step, p.run)
	}
}

// A proof shows that roles get temp tables in RAM, and can still make permanent ones.
// It applies their stored settings, so it cannot see a temp_tablespaces that the application sets itself.
type proof struct {
	db          *provision.DB
	disk        setup.Disk
	roles       []setup.Role
	guardSchema string
}

// beginAs changes role once connected: the proof has no password of the role's, and must not cause a failed login.
func beginAs(role setup.Role, atLogin routing.List) []string {
	return []string{
		// Within the transaction, this would choose the tablespace as the superuser.
		"SELECT set_config('temp_tablespaces', " + quote.Literal(string(atLogin)) + ", false);",
		"BEGIN;", "CREATE SCHEMA pgtempest_proof;", "GRANT ALL ON SCHEMA pgtempest_proof TO PUBLIC;",
		"SET LOCAL default_tablespace = '';", // the role may have no right to use the one that is set
		withRole("SET LOCAL SESSION AUTHORIZATION ", role, ""),
	}
}

func (p proof) run(ctx context.Context, _ provision.Waiter) (result string, err error) {
	p.db.Close()
	if _, err := p.db.In(p.disk.Name).Open(ctx); err != nil {
		return "", err
	}
	setting, err := connect.Ask(ctx, p.db, routing.Read)
	if err != nil {
		return "", err
	}
	for _, role := range p.roles {
		outcome, err := p.tryAs(ctx, role, setting)
		if err != nil {
			return "", fmt.Errorf("as role %q: %w", role.Name, err)
		}
		result = cmp.Or(result, outcome)
	}
	return cmp.Or(result, "none of these roles may make temp tables in this database"), nil
}

func (p proof) tryAs(ctx context.Context, role setup.Role, setting routing.Setting) (string, error) {
	may, err := connect.Value[bool](ctx, p.db.In(p.disk.Name), `select has_database_privilege($1::oid, current_database(), 'temp')`, role.OID)
	if err != nil || !may { // it is another database's role
		return "", err
	}
	atLogin, _ := setting.For(p.disk.Name, role.Name)
	file, err := tryTempTable(ctx, p.db, p.disk, append(beginAs(role, atLogin), fmt.Sprintf(trialTable, "")))
	if err != nil {
		return "", err
	}
	result := fmt.Sprintf("a temp table of %s went to %s, in RAM", role.Name, file)
	err = p.db.In(p.disk.Name).Exec(ctx, permanentTrial, rollbackSQL)
	// The database may have triggers of its own that keep this role from making tables.
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if ok && refusal.Where != "" && !strings.Contains(refusal.Where, p.guardSchema) {
		return result + "; a permanent one was refused, but not by the guard: " + refusal.Message, nil
	}
	if err != nil {
		return "", fmt.Errorf("a permanent table cannot be made: %w", err)
	}
	return result, nil
}

// tryTempTable runs statements that make the trial's table, and returns its file
// once it has seen that the server writes it to the RAM disk. The transaction stays open.
func tryTempTable(ctx context.Context, db *provision.DB, d setup.Disk, create []string) (string, error) {
	process, err := db.Postmaster(ctx)
	if err == nil {
		err = db.In(d.Name).Exec(ctx, create...)
	}
	if err != nil {
		return "", err
	}
	relative, err := connect.Value[string](ctx, db.In(d.Name), trialFileSQL)
	if err != nil {
		return "", err
	}
	dir := process.Proc("cwd/" + filepath.Dir(relative))
	_, err = safedir.StatTmpfs(dir)
	if err != nil || !postmaster.SameFile(dir, process.Path(d.Path)) {
		return "", fmt.Errorf("a new temp table went to %s, which is not on the RAM disk", relative)
	}
	return filepath.Join(d.Path, filepath.Base(relative)), nil
}
