package fix

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// A RoleSetting is one of the server's memory settings, as a role gets it in a database.
type RoleSetting struct {
	Database, Role, Name string
	Bytes                int64
	// HashFactor is hash_mem_multiplier. Changed is when fix last set the value, if it has.
	HashFactor float64
	Changed    time.Time

	key    state.SettingKey
	stored *string // for this role in this database
	now    time.Time
}

// roleSettingSQL takes the oids of a database and a role, and a name. The narrowest setting wins, and a role's before a database's.
const roleSettingSQL = `
	with settings as (
		select distinct on (name) name, unit, coalesce(value, reset_val) as value,
		       case when setrole <> 0 and setdatabase <> 0 then value end as stored
		from pg_settings
		left join (select setrole, setdatabase, split_part(item, '=', 1) as name, substr(item, strpos(item, '=') + 1) as value
		           from pg_db_role_setting, unnest(setconfig) item
		           where setdatabase in (0, $1::oid) and setrole in (0, $2::oid)) own using (name)
		where name in ($3::text, 'hash_mem_multiplier')
		order by name, setrole desc, setdatabase desc)
	select (select datname::text from pg_database where oid = $1), (select rolname::text from pg_roles where oid = $2),
	       case when value ~ 'B\s*$' then pg_size_bytes(value)
	            else (value::float8 * pg_size_bytes(case unit when 'kB' then '1kB' else unit end))::int8 end,
	       (select value::float8 from settings where name <> $3), stored, clock_timestamp()
	from settings where name = $3`

// readRoleSetting leaves Database or Role empty if that has been dropped.
func readRoleSetting(ctx context.Context, conn *connect.Conn, key state.SettingKey) (RoleSetting, error) {
	row, err := connect.Row[struct {
		Database, Role pgtype.Text
		Bytes          int64
		HashFactor     float64
		Stored         *string
		Now            time.Time
	}](ctx, conn, roleSettingSQL, key.Database, key.Role, key.Name)
	return RoleSetting{
		Database: row.Database.String, Role: row.Role.String, Name: key.Name, Bytes: row.Bytes, HashFactor: row.HashFactor,
		key: key, stored: row.Stored, now: row.Now,
	}, err
}

// settingsScene is what every plan for settings begins with.
type settingsScene struct {
	conn    *connect.Conn
	dir     state.Dir
	key     state.SettingKey // of the server and the target's database
	records []state.Setting
}

func observeSettings(ctx context.Context, t provision.Target, db *provision.DB) (s settingsScene, err error) {
	if s.conn, err = catalogConn(ctx, t, db); err != nil {
		return s, err
	}
	server, err := connect.Row[struct {
		SystemID, DataDir string
		Database          uint32
	}](ctx, s.conn, `
		select system_identifier::text, current_setting('data_directory'), (select oid from pg_database where datname = current_database())
		from pg_control_system()`)
	if err != nil {
		return s, err
	}
	s.dir, s.key = state.Dir(t.StateDir), state.SettingKey{SystemID: server.SystemID, DataDir: server.DataDir, Database: server.Database}
	s.records, err = s.dir.Settings()
	return s, err
}

func (s settingsScene) read(ctx context.Context, role, name string) (RoleSetting, error) {
	oids, err := connect.Values[uint32](ctx, s.conn, `select oid from pg_roles where rolname = $1`, role)
	if err != nil {
		return RoleSetting{}, err
	}
	if len(oids) == 0 {
		return RoleSetting{}, provision.Refuse("run pgtempest doctor again", "there is no role %q", role)
	}
	s.key.Role, s.key.Name = oids[0], name
	setting, err := readRoleSetting(ctx, s.conn, s.key)
	setting.Changed = s.recordOf(setting).At
	return setting, err
}

// recordOf starts a new record if the value is not one that fix has set.
func (s settingsScene) recordOf(setting RoleSetting) state.Setting {
	for _, record := range s.records {
		if record.SettingKey == setting.key && setting.stored != nil && slices.Contains(record.Applied, *setting.stored) {
			return record
		}
	}
	return state.Setting{SettingKey: setting.key, Former: setting.stored}
}

// update replaces the record that has a key with some others, or with none.
func (s settingsScene) update(key state.SettingKey, with ...state.Setting) error {
	release, err := s.dir.Lock()
	if err != nil {
		return err
	}
	defer release()
	records, err := s.dir.Settings()
	if err != nil {
		return err
	}
	return s.dir.SaveSettings(append(slices.DeleteFunc(records, func(r state.Setting) bool { return r.SettingKey == key }), with...))
}

// SettingOf reads what a role gets when it connects to the target's database.
func SettingOf(ctx context.Context, t provision.Target, role, name string) (RoleSetting, error) {
	db := t.DB("fix")
	defer db.Close()
	scene, err := observeSettings(ctx, t, db)
	if err != nil {
		return RoleSetting{}, err
	}
	return scene.read(ctx, role, name)
}

// alter is the statement that gives the setting a value, or takes it away if that is nil.
func (s RoleSetting) alter(value *string) string {
	scope := "ALTER ROLE " + quote.Identifier(s.Role) + " IN DATABASE " + quote.Identifier(s.Database)
	if value == nil {
		return scope + " RESET " + quote.Identifier(s.Name) + ";"
	}
	return scope + " SET " + quote.Identifier(s.Name) + " = " + quote.Literal(*value) + ";"
}

const reconnectNote = "A session gets the value when it connects. Pooled connections keep the old one until they reconnect."

// PlanSetting plans to give some roles a value, in whole megabytes, in the target's database. It remembers what they had.
func PlanSetting(ctx context.Context, t provision.Target, roles []string, name string, bytes int64) (*provision.Plan, error) {
	value := fmt.Sprintf("%dMB", bytes/units.MiB)
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		scene, err := observeSettings(ctx, t, db)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{Title: fmt.Sprintf("Set %s to %s in database %s", name, value, scene.conn.Database)}
		for _, role := range roles {
			setting, err := scene.read(ctx, role, name)
			if err != nil {
				return nil, err
			}
			if setting.Bytes == bytes {
				continue
			}
			record, statement := scene.recordOf(setting), setting.alter(&value)
			record.Applied, record.At = append(slices.Clone(record.Applied), value), setting.now
			step := provision.Step{
				ID: "setting", Title: fmt.Sprintf("Change %s of role %s in database %s from %s to %s",
					name, role, setting.Database, units.Bytes(setting.Bytes), units.Bytes(bytes)),
				Commands: []string{statement, "-- to take it back: " + setting.alter(record.Former)},
			}
			plan.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
				if err := scene.update(record.SettingKey, record); err != nil { // first, so that a crash cannot lose the former value
					return "", err
				}
				return "", db.Exec(ctx, statement)
			})
		}
		if len(plan.Steps) == 0 {
			plan.Title = fmt.Sprintf("%s is %s already. %s", name, value, strings.TrimSuffix(reconnectNote, "."))
			return plan, nil
		}
		plan.Mark(state.Change{Name: name, Database: scene.conn.Database, Roles: roles})
		plan.Warn(reconnectNote)
		return plan, nil
	})
}

// PlanRevertSettings plans to restore what [PlanSetting] changed, in one database, or in all if the name is empty.
func PlanRevertSettings(ctx context.Context, t provision.Target, database string, names ...string) (*provision.Plan, error) {
	return t.Plan(ctx, "fix", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		scene, err := observeSettings(ctx, t, db)
		if err != nil {
			return nil, err
		}
		plan := &provision.Plan{Title: "Restore the settings that fix has changed"}
		for _, record := range scene.records {
			if record.SystemID != scene.key.SystemID || record.DataDir != scene.key.DataDir || !slices.Contains(names, record.Name) {
				continue
			}
			setting, err := readRoleSetting(ctx, scene.conn, record.SettingKey)
			if err != nil {
				return nil, err
			}
			if database == "" || database == setting.Database {
				scene.planRevert(plan, db, setting, record)
			}
		}
		if len(plan.Steps) == 0 {
			plan.Title = fmt.Sprintf("%s has no record of a change to %s here", t.StateDir, strings.Join(names, ", "))
		} else {
			plan.Warn(reconnectNote)
		}
		return plan, nil
	})
}

func (s settingsScene) planRevert(plan *provision.Plan, db *provision.DB, setting RoleSetting, record state.Setting) {
	what := fmt.Sprintf("%s of role %s in database %s", setting.Name, setting.Role, setting.Database)
	step := provision.Step{ID: "revert-setting", Title: "Restore " + what}
	switch {
	case setting.Role == "" || setting.Database == "":
		step.Title = "Forget " + setting.Name + " of a role or database that has been dropped"
	case setting.stored == nil || !slices.Contains(record.Applied, *setting.stored):
		step.Title = "Forget " + what + ": somebody has changed it since, so it stays as it is"
	default:
		step.Title += " to " + *cmp.Or(record.Former, new("the default"))
		step.Commands = []string{setting.alter(record.Former)}
		step.Change = &state.Change{Name: setting.Name, Database: setting.Database, Undone: true}
	}
	plan.Add(step, func(ctx context.Context, _ provision.Waiter) (string, error) {
		if err := db.Exec(ctx, step.Commands...); err != nil {
			return "", err
		}
		return "", s.update(record.SettingKey)
	})
}
