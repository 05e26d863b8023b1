package provision

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

const reloadSQL = "SELECT pg_reload_conf();"

// A switcher changes temp_tablespaces, or has its owner change it.
type switcher struct {
	setup.Place
	db   *lazyConn
	plan *Plan

	// What somebody else must do, and why.
	instructions, reasons []string
}

func (s *setupPlanner) planSetting(ctx context.Context, _ setup.Gaps) error {
	return (&switcher{Place: s.Place, db: s.db, plan: s.plan}).planOn(ctx, s.wanted)
}

// planOn sends new temp tables to the tablespace.
func (s *switcher) planOn(ctx context.Context, w setup.Wanted) error {
	overrides, serverWide := s.Setting.Obstacles(s.Name, w.DatabaseNames(), w.RoleNames())
	if serverWide {
		wanted := routing.List(quote.Identifier(s.Name))
		switch asked, err := s.askOwnerFor(ctx, wanted); {
		case err != nil:
			return err
		case asked:
		case s.Setting.AfterReload.Without(s.Names()...) != "":
			s.ask(fmt.Sprintf("it already lists %s, and temp tables are spread over all that it lists", s.Setting.AfterReload.Without(s.Name)),
				alterSystem(wanted), reloadSQL)
		default:
			if err := s.planReload(ctx, Step{ID: "set", Title: "Send new temp tables to the tablespace"}, alterSystem(wanted)); err != nil {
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

// planOff sends new temp tables back to where they would go without the tablespace.
func (s *switcher) planOff(ctx context.Context) error {
	now, names := s.Setting, s.Names()
	if now.AfterReload.Has(names...) || now.InForce.Has(names...) {
		rest, statement := now.AfterReload.Without(names...), "ALTER SYSTEM RESET temp_tablespaces;"
		if inBase := now.Base != nil && now.Base.Value.Has(names...); inBase || rest != "" && now.Auto != nil {
			statement = alterSystem(rest)
		}
		asked, err := s.askOwnerFor(ctx, rest)
		if err == nil && !asked {
			err = s.planReload(ctx, Step{ID: "unset", Title: "Send new temp tables back to disk"}, statement)
		}
		if err != nil {
			return err
		}
	}
	s.planHandOver(now.OverridesNaming(names...), func(later routing.Setting) bool { return !later.Names(names...) })
	return nil
}

func alterSystem(value routing.List) string {
	return "ALTER SYSTEM SET temp_tablespaces = " + cmp.Or(string(value), "''") + ";"
}

func (s *switcher) ask(reason string, instructions ...string) {
	s.reasons, s.instructions = append(s.reasons, reason), append(s.instructions, instructions...)
}

// askOwnerFor asks for a new server-wide value, if somebody else owns the configuration.
func (s *switcher) askOwnerFor(ctx context.Context, wanted routing.List) (asked bool, err error) {
	config, err := row[struct {
		File      string
		Forbidden bool
	}](ctx, s.db, anyDatabase, `select current_setting('config_file'), coalesce(current_setting('allow_alter_system', true) = 'off', false)`)
	// Before PostgreSQL 17, taking away write permission is how ALTER SYSTEM is forbidden.
	if info, err := os.Lstat(filepath.Join(s.Process.DataDir, routing.AutoConf)); err == nil && info.Mode()&0o200 == 0 {
		config.Forbidden = true
	}
	switch {
	case s.Setting.CommandLine:
		s.ask("the server's command line sets it",
			"# change the server's start-up option to -c "+quote.Shell("temp_tablespaces="+string(wanted))+", and restart it")
	case s.Patroni:
		s.ask("Patroni owns the configuration", quote.Shell("patronictl", "edit-config", "--pg", "temp_tablespaces="+string(wanted)))
	case config.Forbidden:
		file := cmp.Or(s.Setting.Auto, s.Setting.Base, &routing.FileValue{File: config.File}).File
		line := "temp_tablespaces = '" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(string(wanted)) + "'"
		s.ask("ALTER SYSTEM is forbidden", "# in "+file+", or in whatever writes it:", line, reloadSQL)
	default:
		return false, err
	}
	return true, err
}

func (s *switcher) planReload(ctx context.Context, step Step, statement string) error {
	pending, err := pendingChanges(ctx, s.db)
	if err != nil {
		return err
	}
	if s.plan.premises = append(s.plan.premises, pending...); len(pending) > 0 {
		s.plan.warn("The reload also applies changes that somebody else has left in the configuration: %s.", strings.Join(pending, "; "))
	}
	step.Commands = []string{statement, reloadSQL}
	s.plan.add(step, func(ctx context.Context, wait waiter) (string, error) {
		before, err := s.db.now(ctx)
		if err == nil {
			err = s.db.exec(ctx, anyDatabase, step.Commands...)
		}
		if err != nil {
			return "", err
		}
		// pg_reload_conf is true whatever comes of it. A new session inherits the
		// outcome, and begins only after all the others have been signalled.
		return "", wait.until(ctx, func() (string, error) {
			s.db.close()
			if loaded, err := value[bool](ctx, s.db, anyDatabase, `select pg_conf_load_time() >= $1`, before); err != nil || loaded {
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
	s.plan.warn("temp_tablespaces is not pgtempest's to change here: %s. Step %d waits while you make the change that it shows.",
		strings.Join(s.reasons, "; "), len(s.plan.Steps)+1)
	s.plan.add(Step{ID: "hand-over", Title: "Wait while you change temp_tablespaces", Commands: s.instructions},
		func(ctx context.Context, wait waiter) (string, error) {
			return "", wait.until(ctx, func() (string, error) {
				s.db.close()
				// An error is no reason to stop: the change may take a restart.
				if later, err := readSetting(ctx, s.db); err == nil && done(later) {
					return "", nil
				}
				return "you to make this change:\n" + strings.Join(s.instructions, "\n"), nil
			})
		})
}
