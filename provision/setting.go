package provision

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/connect"
)

// A setting is every place that gives temp_tablespaces a value.
type setting struct {
	base, auto *fileValue // in postgresql.conf or its includes, and in postgresql.auto.conf
	// loaded is the server-wide value that is in force, if this session can see it.
	loaded      *list
	commandLine bool
	overrides   []override // the strongest first
	forbidden   bool       // ALTER SYSTEM is
	patroni     bool
	configFile  string
}

type fileValue struct {
	Value list
	File  string
	Line  int
}

// An override is an ALTER ROLE or ALTER DATABASE setting. An empty name means all.
type override struct {
	Database, Role string
	Value          list
}

// A list is a value of temp_tablespaces.
type list string

func (l list) entries() []string { return connect.SplitList(string(l)) }

func (l list) has(name string) bool { return slices.Contains(l.entries(), name) }

// is reports whether every new temp table goes to name. With more entries they are spread.
func (l list) is(name string) bool { return slices.Equal(l.entries(), []string{name}) }

// without returns the other tablespaces of the list.
func (l list) without(name string) list {
	others := slices.DeleteFunc(l.entries(), func(entry string) bool { return entry == name || entry == "" })
	return list(strings.Join(mapped(others, identifier), ", "))
}

func (s *site) observeSetting(ctx context.Context) (_ string, err error) {
	if s.setting, err = s.readSetting(ctx); err != nil {
		return "", err
	}
	return cmp.Or(string(s.setting.serverWide().without("")), "not set"), nil
}

func (s *site) readSetting(ctx context.Context) (setting, error) {
	session, err := row[struct {
		Value              list
		Source, ConfigFile string
		Forbidden          bool
	}](ctx, s.link, anyDatabase, `
		select reset_val, source, current_setting('config_file'), coalesce(current_setting('allow_alter_system', true) = 'off', false)
		from pg_settings where name = 'temp_tablespaces'`)
	if err != nil {
		return setting{}, err
	}
	found := setting{commandLine: session.Source == "command line", forbidden: session.Forbidden, configFile: session.ConfigFile}
	if slices.Contains([]string{"default", "configuration file", "command line"}, session.Source) {
		found.loaded = &session.Value
	}
	files, err := rows[fileValue](ctx, s.link, anyDatabase,
		`select setting, sourcefile, sourceline from pg_file_settings where lower(name) = 'temp_tablespaces' order by seqno`)
	if err != nil {
		return setting{}, err
	}
	const autoConf = "postgresql.auto.conf"
	for _, file := range files {
		if filepath.Base(file.File) == autoConf {
			found.auto = &file
		} else {
			found.base = &file
		}
	}
	// Before PostgreSQL 17, taking away write permission is how ALTER SYSTEM is forbidden.
	if info, err := os.Lstat(filepath.Join(s.process.DataDir, autoConf)); err == nil && info.Mode()&0o200 == 0 {
		found.forbidden = true
	}
	_, err = os.Lstat(filepath.Join(s.process.DataDir, "patroni.dynamic.json"))
	found.patroni = err == nil

	found.overrides, err = rows[override](ctx, s.link, anyDatabase, `
		select coalesce(datname, ''), coalesce(rolname, ''), substr(item, length('temp_tablespaces=') + 1)
		from pg_db_role_setting cross join unnest(setconfig) item
		left join pg_database d on d.oid = setdatabase left join pg_roles r on r.oid = setrole
		where starts_with(lower(item), 'temp_tablespaces=')
		order by setrole = 0, setdatabase = 0, 1, 2`)
	return found, err
}

// serverWide is the value that a reload would leave in force.
func (s setting) serverWide() list {
	if s.commandLine {
		return *s.loaded
	}
	if file := cmp.Or(s.auto, s.base); file != nil {
		return file.Value
	}
	return ""
}

func (s setting) inForce() list {
	if s.loaded == nil {
		return s.serverWide()
	}
	return *s.loaded
}

// names reports whether any new session may be sent to the tablespace.
func (s setting) names(name string) bool {
	return s.serverWide().has(name) || s.inForce().has(name) || len(s.overridesNaming(name)) > 0
}

func (s setting) overridesNaming(name string) []override {
	return slices.DeleteFunc(slices.Clone(s.overrides), func(o override) bool { return !o.Value.has(name) })
}

// overridesFor returns those that apply to a session, the strongest first.
func (s setting) overridesFor(database, role string) []override {
	return slices.DeleteFunc(slices.Clone(s.overrides), func(o override) bool {
		return o.Database != "" && o.Database != database || o.Role != "" && o.Role != role && role != everybody
	})
}

// without is the setting as it will be once nothing names the tablespace.
func (s setting) without(name string) setting {
	rest := s.serverWide().without(name)
	s.auto, s.loaded = &fileValue{Value: rest}, &rest
	s.overrides = slices.DeleteFunc(slices.Clone(s.overrides), func(o override) bool { return o.Value.has(name) })
	return s
}

// obstacles returns what keeps the sessions of roles in disks' databases from
// the tablespace: overrides that must go, and whether the server-wide value must change.
func (s setting) obstacles(name string, disks []disk, roles []string) (overrides []override, serverWide bool) {
	if len(roles) == 0 {
		roles = []string{""}
	}
	for _, d := range disks {
		for _, role := range roles {
			applying := s.overridesFor(d.Name, role)
			right := slices.IndexFunc(applying, func(o override) bool { return o.Value.is(name) && (role != everybody || o.Role == "") })
			if right < 0 {
				right, serverWide = len(applying), serverWide || !s.serverWide().is(name) || !s.inForce().is(name)
			}
			for _, o := range applying[:right] {
				if !o.Value.is(name) && !slices.Contains(overrides, o) {
					overrides = append(overrides, o)
				}
			}
		}
	}
	return overrides, serverWide
}

func (o override) reset() string {
	subject := "ROLE ALL"
	switch {
	case o.Role != "" && o.Database != "":
		subject = "ROLE " + identifier(o.Role) + " IN DATABASE " + identifier(o.Database)
	case o.Role != "":
		subject = "ROLE " + identifier(o.Role)
	case o.Database != "":
		subject = "DATABASE " + identifier(o.Database)
	}
	return fmt.Sprintf("ALTER %s RESET temp_tablespaces;", subject)
}
