package provision

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
)

const reloadSQL = "SELECT pg_reload_conf();"

// A handOver is a change to configuration that is somebody else's to make.
type handOver struct {
	reasons      []string
	instructions []string
}

func (h *handOver) add(reason string, instructions ...string) {
	h.reasons, h.instructions = append(h.reasons, reason), append(h.instructions, instructions...)
}

func (h *handOver) addResets(overrides []override) {
	for _, o := range overrides {
		owner := "database " + o.Database
		if o.Role != "" || o.Database == "" {
			owner = "role " + cmp.Or(o.Role, "ALL")
		}
		h.add(fmt.Sprintf("%s has a value of its own, %s", owner, o.Value), o.reset())
	}
}

// addServerWide asks for a new server-wide value, if that is not ours to set.
func (h *handOver) addServerWide(now setting, wanted list) (asked bool) {
	switch {
	case now.commandLine:
		h.add("the server's command line sets it",
			"# change the server's start-up option to -c "+shell("temp_tablespaces="+string(wanted))+", and restart it")
	case now.patroni:
		h.add("Patroni owns the configuration", shell("patronictl", "edit-config", "--pg", "temp_tablespaces="+string(wanted)))
	case now.forbidden:
		file := now.configFile
		if winner := cmp.Or(now.auto, now.base); winner != nil && winner.File != "" {
			file = winner.File
		}
		h.add("ALTER SYSTEM is forbidden", "# in "+file+", or in whatever writes it:", "temp_tablespaces = "+confString(wanted), reloadSQL)
	default:
		return false
	}
	return true
}

func confString(value list) string {
	return "'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(string(value)) + "'"
}

func alterSystem(value list) string {
	return "ALTER SYSTEM SET temp_tablespaces = " + cmp.Or(string(value), "''") + ";"
}

// planSwitchOn sends new temp tables to the tablespace, starting from now.
func (s *site) planSwitchOn(ctx context.Context, p *Plan, now setting, disks []disk, roles []string) error {
	var theirs handOver
	wanted := list(identifier(s.name))
	overrides, serverWide := now.obstacles(s.name, disks, roles)
	switch others := now.serverWide().without(s.name); {
	case !serverWide, theirs.addServerWide(now, wanted):
	case others != "":
		theirs.add(fmt.Sprintf("it already lists %s, and temp tables are spread over all that it lists", others), alterSystem(wanted), reloadSQL)
	default:
		if err := s.planReload(ctx, p, Step{ID: "set", Title: "Send new temp tables to the tablespace"}, alterSystem(wanted)); err != nil {
			return err
		}
	}
	theirs.addResets(overrides)
	s.planHandOver(p, theirs, func(later setting) bool {
		overrides, serverWide := later.obstacles(s.name, disks, roles)
		return len(overrides) == 0 && !serverWide
	})
	return nil
}

// planSwitchOff sends new temp tables back to where they would go without the tablespace.
func (s *site) planSwitchOff(ctx context.Context, p *Plan, title string) error {
	var theirs handOver
	now := s.setting
	rest := now.serverWide().without(s.name)
	if (now.serverWide().has(s.name) || now.inForce().has(s.name)) && !theirs.addServerWide(now, rest) {
		statement := "ALTER SYSTEM RESET temp_tablespaces;"
		if inBase := now.base != nil && now.base.Value.has(s.name); inBase || rest != "" && now.auto != nil {
			statement = alterSystem(rest)
		}
		if err := s.planReload(ctx, p, Step{ID: "unset", Title: title}, statement); err != nil {
			return err
		}
	}
	theirs.addResets(now.overridesNaming(s.name))
	s.planHandOver(p, theirs, func(later setting) bool { return !later.names(s.name) })
	return nil
}

func (s *site) planReload(ctx context.Context, p *Plan, step Step, statement string) error {
	if !p.has("set", "unset") {
		pending, err := s.pendingChanges(ctx)
		if err != nil {
			return err
		}
		if p.premises = append(p.premises, pending...); len(pending) > 0 {
			p.warn("The reload also applies changes that somebody else has left in the configuration: %s.", strings.Join(pending, "; "))
		}
	}
	step.Commands = []string{statement, reloadSQL}
	p.add(step, func(ctx context.Context, wait waiter) (string, error) {
		before, err := value[time.Time](ctx, s.link, anyDatabase, `select clock_timestamp()`)
		if err == nil {
			err = s.link.exec(ctx, anyDatabase, step.Commands...)
		}
		if err != nil {
			return "", err
		}
		// pg_reload_conf is true whatever comes of it. A new session inherits the
		// outcome, and begins only after all the others have been signalled.
		return "", wait.until(ctx, func() (string, error) {
			s.link.close()
			if loaded, err := value[bool](ctx, s.link, anyDatabase, `select pg_conf_load_time() >= $1`, before); err != nil || loaded {
				return "", err
			}
			return "the server to reload its configuration (its log says why it has not)", nil
		})
	})
	return nil
}

func (s *site) planHandOver(p *Plan, theirs handOver, done func(setting) bool) {
	if len(theirs.instructions) == 0 {
		return
	}
	p.warn("temp_tablespaces is not pgtempest's to change here: %s. Step %d waits while you make the change that it shows.",
		strings.Join(theirs.reasons, "; "), len(p.Steps)+1)
	p.add(Step{ID: "hand-over", Title: "Wait while you change temp_tablespaces", Commands: theirs.instructions},
		func(ctx context.Context, wait waiter) (string, error) {
			return "", wait.until(ctx, func() (string, error) {
				s.link.close()
				// An error is no reason to stop: the change may take a restart.
				if later, err := s.readSetting(ctx); err == nil && done(later) {
					return "", nil
				}
				return "you to make this change:\n" + strings.Join(theirs.instructions, "\n"), nil
			})
		})
}
