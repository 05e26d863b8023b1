package provision

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var trialTable = []string{
	"CREATE TEMP TABLE pgtempest_proof AS SELECT 1 AS one;",
	"SELECT pg_relation_filepath('pgtempest_proof');",
	"ROLLBACK;",
}

// planProbe tries the RAM disk before any application is sent there, so that
// SELinux or a unit's sandbox fails this statement and not theirs.
func (s *site) planProbe(p *Plan, d disk) {
	prelude := []string{"BEGIN;", "SET LOCAL temp_tablespaces = " + identifier(s.name) + ";"}
	p.add(Step{ID: "probe", Title: "Try the RAM disk of database " + d.Name, Commands: slices.Concat(prelude, trialTable)},
		func(ctx context.Context, _ waiter) (string, error) {
			if _, err := s.tryTable(ctx, d, prelude); err != nil {
				return "", fmt.Errorf("the server cannot use %s; look at its unit's sandbox settings, and at SELinux or AppArmor denials: %w", d.path, err)
			}
			return "", nil
		})
}

// planProof makes a temp table as each role would. It has no password of
// theirs, and must not cause a failed login, so it changes role once connected.
func (s *site) planProof(p *Plan, d disk, roles []string) {
	roles = slices.DeleteFunc(slices.Clone(roles), func(role string) bool { return role == everybody })
	if len(roles) == 0 {
		roles = []string{s.server.Role}
	}
	become := func(role string) []string {
		return []string{"BEGIN;", "SET LOCAL SESSION AUTHORIZATION " + identifier(role) + ";"}
	}
	step := Step{ID: "prove", Title: fmt.Sprintf("Prove it on a new connection to %s, as %s", d.Name, listed(roles))}
	for _, role := range roles {
		step.Commands = slices.Concat(step.Commands, become(role), trialTable)
	}
	p.add(step, func(ctx context.Context, _ waiter) (result string, err error) {
		s.link.close()
		if _, err := s.link.to(ctx, d.Name); err != nil {
			return "", err
		}
		now, err := s.readSetting(ctx)
		if err != nil {
			return "", err
		}
		for _, role := range roles {
			may, err := value[bool](ctx, s.link, d.Name, `select has_database_privilege($1::name, current_database(), 'temp')`, role)
			if err != nil {
				return "", err
			}
			if !may {
				continue // it is another database's role
			}
			file, err := s.tryTable(ctx, d, append(become(role), loginSetting(now, d.Name, role)...))
			if err != nil {
				return "", fmt.Errorf("as role %q: %w", role, err)
			}
			result = cmp.Or(result, fmt.Sprintf("a temp table of %s went to %s, in RAM", role, file))
		}
		return cmp.Or(result, "none of these roles may make temp tables in this database"), nil
	})
}

// loginSetting gives this session the value that role would get at login, if it has another.
func loginSetting(now setting, database, role string) []string {
	value := now.serverWide()
	if overrides := now.overridesFor(database, role); len(overrides) > 0 {
		value = overrides[0].Value
	} else if now.loaded != nil {
		return nil
	}
	return []string{"SELECT set_config('temp_tablespaces', " + literal(string(value)) + ", true);"}
}

// tryTable makes a temp table and returns its file, which it has seen on the tmpfs as the server does.
func (s *site) tryTable(ctx context.Context, d disk, prelude []string) (string, error) {
	process, err := s.currentProcess(ctx)
	if err != nil {
		return "", err
	}
	create, locate, rollback := trialTable[0], trialTable[1], trialTable[2]
	if err := s.link.exec(ctx, d.Name, append(slices.Clone(prelude), create)...); err != nil {
		return "", err
	}
	relative, err := value[string](ctx, s.link, d.Name, locate)
	if err != nil {
		return "", err
	}
	file := filepath.Join(d.path, filepath.Base(relative))
	var beneath unix.Statfs_t
	if !strings.HasPrefix(relative, "pg_tblspc/") || unix.Statfs(process.Path(file), &beneath) != nil || beneath.Type != unix.TMPFS_MAGIC {
		return "", fmt.Errorf("a new temp table went to %s, which is not on the RAM disk", relative)
	}
	return file, s.link.exec(ctx, d.Name, rollback)
}
