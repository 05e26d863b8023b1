// Package routing tells where a role's new temp tables go. It reads every place
// that gives temp_tablespaces a value, and weighs them as the server does at login.
package routing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// AutoConf is the file that ALTER SYSTEM writes.
const AutoConf = "postgresql.auto.conf"

// A Setting is every value of temp_tablespaces.
type Setting struct {
	Base, Auto *FileValue // in postgresql.conf or its includes, and in AutoConf
	// InForce is the server-wide value now, and AfterReload the one that the next reload leaves.
	InForce, AfterReload List
	CommandLine          bool
	Overrides            []Override // the strongest first
}

// A FileValue is a line of a configuration file.
type FileValue struct {
	Value List
	File  string
	Line  int
}

// An Override is an ALTER ROLE or ALTER DATABASE setting. An empty name means all.
type Override struct {
	Database, Role string
	Value          List
}

// Read reads the setting. The connection's own value counts only if it is the server's.
func Read(ctx context.Context, conn *connect.Conn) (Setting, error) {
	own, err := connect.Row[struct {
		Value        List
		Source       string
		MayReadFiles bool
	}](ctx, conn, `
		select reset_val, source,
		       has_table_privilege('pg_file_settings', 'select') and has_function_privilege('pg_show_all_file_settings()', 'execute')
		from pg_settings where name = 'temp_tablespaces'`)
	if err != nil {
		return Setting{}, err
	}
	s := Setting{InForce: own.Value, AfterReload: own.Value, CommandLine: own.Source == "command line"}
	if own.MayReadFiles {
		if err := s.readFiles(ctx, conn); err != nil {
			return Setting{}, err
		}
	}
	serverWide := s.CommandLine || own.Source == "default" || own.Source == "configuration file"
	if !serverWide {
		if !own.MayReadFiles {
			return Setting{}, errors.New("this connection has its own temp_tablespaces, which hides the server's: connect as a superuser")
		}
		s.InForce = s.AfterReload
	}
	s.Overrides, err = connect.Rows[Override](ctx, conn, `
		select coalesce(datname, ''), case when setrole = 0 then '' else pg_get_userbyid(setrole) end,
		       substr(item, length('temp_tablespaces=') + 1)
		from pg_db_role_setting cross join unnest(setconfig) item left join pg_database d on d.oid = setdatabase
		where starts_with(lower(item), 'temp_tablespaces=')
		order by setrole = 0, setdatabase = 0, 1, 2`)
	return s, err
}

func (s *Setting) readFiles(ctx context.Context, conn *connect.Conn) error {
	lines, err := connect.Rows[FileValue](ctx, conn,
		`select setting, sourcefile, sourceline from pg_file_settings where lower(name) = 'temp_tablespaces' order by seqno`)
	for _, line := range lines {
		if filepath.Base(line.File) == AutoConf {
			s.Auto = &line
		} else {
			s.Base = &line
		}
	}
	if !s.CommandLine {
		s.AfterReload = cmp.Or(s.Auto, s.Base, &FileValue{}).Value
	}
	return err
}

// For returns the value that a new session gets, and whether an override gives it.
func (s Setting) For(database, role string) (value List, overridden bool) {
	if overrides := s.overridesFor(database, role); len(overrides) > 0 {
		return overrides[0].Value, true
	}
	return s.InForce, false
}

func (s Setting) overridesFor(database, role string) []Override {
	return slices.DeleteFunc(slices.Clone(s.Overrides), func(o Override) bool {
		return o.Database != "" && o.Database != database || o.Role != "" && o.Role != role
	})
}

// Obstacles returns what keeps the sessions of roles in databases from a
// tablespace, now or after a reload: the overrides that must go, and whether
// the server-wide value must change.
func (s Setting) Obstacles(tablespace string, databases, roles []string) (overrides []Override, serverWide bool) {
	if len(roles) == 0 {
		roles = []string{""}
	}
	for _, database := range databases {
		for _, role := range roles {
			applying := s.overridesFor(database, role)
			right := slices.IndexFunc(applying, func(o Override) bool { return o.Value.Is(tablespace) })
			if right < 0 {
				right, serverWide = len(applying), serverWide || !s.AfterReload.Is(tablespace) || !s.InForce.Is(tablespace)
			}
			for _, o := range applying[:right] {
				if !slices.Contains(overrides, o) {
					overrides = append(overrides, o)
				}
			}
		}
	}
	return overrides, serverWide
}

// Names reports whether any new session may be sent to one of the tablespaces.
func (s Setting) Names(tablespaces ...string) bool {
	return s.AfterReload.Has(tablespaces...) || s.InForce.Has(tablespaces...) || len(s.OverridesNaming(tablespaces...)) > 0
}

// OverridesNaming returns the overrides that list one of the tablespaces.
func (s Setting) OverridesNaming(tablespaces ...string) []Override {
	return slices.DeleteFunc(slices.Clone(s.Overrides), func(o Override) bool { return !o.Value.Has(tablespaces...) })
}

func (o Override) String() string {
	owner := "database " + o.Database
	if o.Role != "" || o.Database == "" {
		owner = "role " + cmp.Or(o.Role, "ALL")
	}
	return fmt.Sprintf("%s has a value of its own, %s", owner, cmp.Or(o.Value, "''"))
}

// Reset returns the statement that removes the override.
func (o Override) Reset() string {
	subject := "ROLE ALL"
	switch {
	case o.Role != "" && o.Database != "":
		subject = "ROLE " + quote.Identifier(o.Role) + " IN DATABASE " + quote.Identifier(o.Database)
	case o.Role != "":
		subject = "ROLE " + quote.Identifier(o.Role)
	case o.Database != "":
		subject = "DATABASE " + quote.Identifier(o.Database)
	}
	return "ALTER " + subject + " RESET temp_tablespaces;"
}

// A List is a value of temp_tablespaces.
type List string

// Entries are its names. An empty one stands for the database's default.
func (l List) Entries() []string { return connect.SplitList(string(l)) }

// Has reports whether it lists one of the tablespaces.
func (l List) Has(tablespaces ...string) bool {
	return slices.ContainsFunc(l.Entries(), func(entry string) bool { return slices.Contains(tablespaces, entry) })
}

// Is reports whether every new temp table goes to the tablespace. With more entries they are spread.
func (l List) Is(tablespace string) bool { return slices.Equal(l.Entries(), []string{tablespace}) }

// Without returns the other tablespaces of the list.
func (l List) Without(tablespaces ...string) List {
	var others []string
	for _, entry := range l.Entries() {
		if entry != "" && !slices.Contains(tablespaces, entry) {
			others = append(others, quote.Identifier(entry))
		}
	}
	return List(strings.Join(others, ", "))
}
