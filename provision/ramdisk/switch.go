package ramdisk

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

const (
	reloadSQL = "SELECT pg_reload_conf();"
	resetSQL  = "ALTER SYSTEM RESET temp_tablespaces;"
)

// A switcher changes temp_tablespaces, or has its owner change it.
type switcher struct {
	planner

	// What somebody else must do, and why.
	instructions, reasons []string
}

func (s *setupPlanner) planSetting(ctx context.Context, _ setup.Gaps) error {
	return (&switcher{planner: s.planner}).planOn(ctx, s.wanted)
}

// planOn sends new temp tables to the tablespace.
func (s *switcher) planOn(ctx context.Context, w setup.Wanted) error {
	overrides, serverWide := s.Setting.Obstacles(s.Name, w.DatabaseNames(), w.RoleNames())
	if serverWide {
		wanted := routing.List(quote.Identifier(s.Name))
		auto := s.Setting.Auto
		if s.Patroni && auto != nil && !auto.Value.Is(s.Name) {
			s.ask("ALTER SYSTEM has given it a value that hides Patroni's", resetSQL, reloadSQL)
		}
		switch asked, err := s.askOwnerFor(ctx, wanted); {
		case err != nil:
			return err
		case asked:
		case s.Setting.AfterReload.Without(s.Names()...) != "":
			s.ask(fmt.Sprintf("it already lists %s, and temp tables are spread over all that it lists", s.Setting.AfterReload.Without(s.Name)),
				alterSystem(wanted), reloadSQL)
		default:
			step := provision.Step{ID: "set", Title: "Send new temp tables to the tablespace"}
			if err := s.planReload(ctx, step, alterSystem(wanted)); err != nil {
				return err
			}
		}
	}
	s.planHandOver(overrides, func(later routing.Setting) bool {
		overrides, serverWide := later.Obstacles(s.Name, w.DatabaseNames(), w.RoleNames())
		return len(overrides) == 0 && !serverWide
	})
	return nil
}

var unsetStep = provision.Step{ID: "unset", Title: "Send new temp tables back to disk"}

// planOff sends new temp tables back to where they would go without the tablespace.
func (s *switcher) planOff(ctx context.Context) (err error) {
	now, names := s.Setting, s.Names()
	switch {
	case !now.AfterReload.Has(names...) && !now.InForce.Has(names...):
	case s.Patroni && !now.CommandLine:
		err = s.planOffUnderPatroni(ctx)
	default:
		rest, statement := now.AfterReload.Without(names...), resetSQL
		if s.namedIn(now.Base) || rest != "" && now.Auto != nil {
			statement = alterSystem(rest)
		}
		var asked bool
		asked, err = s.askOwnerFor(ctx, rest)
		if err == nil && !asked {
			err = s.planReload(ctx, unsetStep, statement)
		}
	}
	if !s.Standby || !s.Patroni {
		s.planHandOver(now.OverridesNaming(names...), func(later routing.Setting) bool { return !later.Names(names...) })
	}
	return err
}

// planOffUnderPatroni asks Patroni only for the value that it gave. It does not touch what ALTER SYSTEM wrote,
// nor the configuration that the server had before Patroni came. A standby makes no temp tables, so it waits for neither.
func (s *switcher) planOffUnderPatroni(ctx context.Context) error {
	auto, base := s.Setting.Auto, s.Setting.Base
	switch {
	case !s.namedIn(base):
	case filepath.Base(base.File) == "postgresql.conf":
		s.askPatroni(base.Value.Without(s.Names()...))
	default:
		s.askToEdit("Patroni includes a file that sets it", base.File, base.Value.Without(s.Names()...))
	}
	if !s.namedIn(auto) && s.namedIn(base) {
		return nil
	}
	rest := s.Setting.AfterReload.Without(s.Names()...)
	if auto != nil && rest != "" {
		return s.planReload(ctx, unsetStep, alterSystem(rest))
	}
	return s.planReload(ctx, unsetStep, resetSQL)
}

func (s *switcher) namedIn(line *routing.FileValue) bool {
	return line != nil && line.Value.Has(s.Names()...)
}

func alterSystem(value routing.List) string {
	return "ALTER SYSTEM SET temp_tablespaces = " + cmp.Or(string(value), "''") + ";"
}

func (s *switcher) ask(reason string, instructions ...string) {
	s.reasons, s.instructions = append(s.reasons, reason), append(s.instructions, instructions...)
}

// askOwnerFor asks for a new server-wide value, if somebody else owns the configuration.
func (s *switcher) askOwnerFor(ctx context.Context, wanted routing.List) (asked bool, err error) {
	config, err := connect.Row[struct {
		File      string
		Forbidden bool
	}](ctx, s.db, `select current_setting('config_file'), coalesce(current_setting('allow_alter_system', true) = 'off', false)`)
	switch {
	case s.Setting.CommandLine:
		s.ask("the server's command line sets it",
			"# change the server's start-up option to -c "+quote.Shell("temp_tablespaces="+string(wanted))+", and restart it")
	case s.Patroni:
		s.askPatroni(wanted)
	case config.Forbidden || !s.autoConfReplaceable():
		file := cmp.Or(s.Setting.Auto, s.Setting.Base, &routing.FileValue{File: config.File}).File
		s.askToEdit("ALTER SYSTEM is forbidden", file, wanted)
	default:
		return false, err
	}
	return true, err
}

// autoConfReplaceable is false for each way in which ALTER SYSTEM is forbidden before PostgreSQL 17:
// its file is read-only or immutable, a mount of its own, or a link to /dev/null.
func (s *switcher) autoConfReplaceable() bool {
	autoConf := filepath.Join(s.Process.DataDir, routing.AutoConf)
	if s.Mounts.Holding(autoConf).Mountpoint == autoConf {
		return false
	}
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, autoConf, 0, unix.STATX_TYPE|unix.STATX_MODE, &stat) != nil {
		return true // the server makes it
	}
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o200 != 0 && stat.Attributes&unix.STATX_ATTR_IMMUTABLE == 0
}

func (s *switcher) askToEdit(reason, file string, wanted routing.List) {
	line := "temp_tablespaces = '" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(string(wanted)) + "'"
	s.ask(reason, "# in "+file+", or in whatever writes it:", line, reloadSQL)
}

func (s *switcher) askPatroni(wanted routing.List) {
	value := string(wanted)
	if strings.Contains(value, `"`) { // patronictl reads it as YAML, which would take those quotes for its own
		value = "'" + strings.ReplaceAll(value, "'", "''") + "'"
	}
	s.ask("Patroni owns the configuration", quote.Shell("patronictl", "edit-config", "--pg", "temp_tablespaces="+value))
}

func (s *switcher) planReload(ctx context.Context, step provision.Step, statement string) error {
	pending, err := pendingChanges(ctx, s.db)
	if err != nil {
		return err
	}
	s.plan.Premises = append(s.plan.Premises, pending...)
	if len(pending) > 0 {
		s.plan.Warn("The reload also applies changes that somebody else has left in the configuration: %s.", strings.Join(pending, "; "))
	}
	step.Commands = []string{statement, reloadSQL}
	s.plan.Add(step, func(ctx context.Context, wait provision.Waiter) (string, error) {
		before, err := s.db.Now(ctx)
		if err == nil {
			err = s.db.Exec(ctx, step.Commands...)
		}
		if err != nil {
			return "", err
		}
		// pg_reload_conf is true whatever comes of it. A new session inherits the
		// outcome, and begins only after all the others have been signalled.
		return "", wait.Until(ctx, func() (string, error) {
			s.db.Close()
			loaded, err := connect.Value[bool](ctx, s.db, `select pg_conf_load_time() >= $1`, before)
			if err != nil || loaded {
				return "", err
			}
			return "the server to reload its configuration (its log says why it has not)", nil
		})
	})
	return nil
}

// planHandOver waits while the operator does what was asked, and resets the overrides.
func (s *switcher) planHandOver(overrides []routing.Override, done func(routing.Setting) bool) {
	for _, o := range overrides {
		s.ask(o.String(), o.Reset())
	}
	if len(s.instructions) == 0 {
		return
	}
	s.plan.Warn("Pgtempest cannot change temp_tablespaces here: %s. Step %d waits while you make the change that it shows.",
		strings.Join(s.reasons, "; "), len(s.plan.Steps)+1)
	s.plan.Add(provision.Step{ID: "hand-over", Title: "Wait while you change temp_tablespaces", Commands: s.instructions},
		func(ctx context.Context, wait provision.Waiter) (string, error) {
			return "", wait.Until(ctx, func() (string, error) {
				s.db.Close()
				// An error is no reason to stop: the change may take a restart.
				later, err := connect.Ask(ctx, s.db, routing.Read)
				if err == nil && done(later) {
					return "", nil
				}
				return "you to make this change:\n" + strings.Join(s.instructions, "\n"), nil
			})
		})
}
