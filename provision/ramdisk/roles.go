package ramdisk

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// proposeRoles returns PUBLIC, and the application's roles for the proof to run
// as. The server picks a transaction's temp tablespace once, so with any
// narrower grant a change of role within a transaction can fail.
func proposeRoles(ctx context.Context, db *provision.DB, database string) (roles []string, reason string, err error) {
	const whyPublic = "; public is added so that SET ROLE keeps working"
	for _, evidence := range []struct{ reason, roles string }{
		{"these roles have temp tables now", `select relowner from pg_class where relpersistence = 't'`},
		{"there are no temp tables now, but these roles are connected",
			`select usesysid from pg_stat_activity where datname = current_database()`},
		{"nobody is connected, so this is the database's owner", `select datdba from pg_database where datname = current_database()`},
	} {
		roles, err = connect.Values[string](ctx, db.In(database), `
			select rolname from pg_roles
			where not rolsuper and has_database_privilege(oid, current_database(), 'temp') and oid in (`+evidence.roles+`) order by 1`)
		if err != nil || len(roles) > 0 {
			return append(roles, setup.Everybody), evidence.reason + whyPublic, err
		}
	}
	return []string{setup.Everybody}, "only superusers use this database now" + whyPublic, nil
}

// chooseRoles adds the asked roles, or else those proposed for new databases, to the wanted ones.
func (s *setupPlanner) chooseRoles(ctx context.Context, w setup.Wanted) ([]setup.Role, error) {
	names := w.RoleNames()
	if s.Stored != nil {
		for _, stored := range s.Stored.Roles {
			if !slices.Contains(names, stored) {
				s.plan.Warn("Role %q no longer exists, and is forgotten.", stored)
			}
		}
	}
	more, err := s.newRoles(ctx, w)
	if err != nil {
		return nil, err
	}
	names = append(names, more...)
	granted := s.Tablespace != nil && slices.Contains(s.Tablespace.Grantees, setup.Everybody)
	if !granted && !s.Standby && !slices.Contains(names, setup.Everybody) {
		s.plan.Warn(`Only some roles have the grant. A transaction that changes role (SET ROLE, SECURITY DEFINER, a concurrent REFRESH) ` +
			`can then fail with "permission denied for tablespace", in any database. Run pgtempest setup --role public to rule that out.`)
	}
	return setup.ReadRoles(ctx, s.db, names)
}

func (s *setupPlanner) newRoles(ctx context.Context, w setup.Wanted) (names []string, err error) {
	if s.reviewed != nil {
		return s.reviewed.RoleNames(), nil
	}
	for _, asked := range s.spec.Roles {
		found, err := setup.ReadRoles(ctx, s.db, []string{asked, strings.ToLower(asked)}) // as SQL reads an unquoted name
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, provision.Refuse(`check --role against psql's \du`, "role %.80q does not exist", asked)
		}
		names = append(names, cmp.Or(lists.Find(found, func(role setup.Role) bool { return role.Name == asked }), &found[0]).Name)
	}
	for _, d := range w.Disks {
		// What the primary decided holds for its standbys and backups too. One that was promoted before that has no roles yet.
		decided := s.StoredDatabase(d.Database) != nil || s.IsLabelled(d.Database)
		if len(s.spec.Roles) == 0 && !s.Standby && (!decided || s.NeedsCreating() && len(w.Roles) == 0) {
			proposed, _, err := proposeRoles(ctx, s.db, d.Name)
			if err != nil {
				return nil, err
			}
			names = append(names, proposed...)
		}
	}
	return names, nil
}

// withRole writes a statement around a role's name. A name in another encoding
// would be refused in this database, so the server then looks it up itself.
func withRole(before string, role setup.Role, after string) string {
	switch {
	case role.Name == setup.Everybody:
		return before + "PUBLIC" + after + ";"
	case utf8.ValidString(role.Name):
		return before + quote.Identifier(role.Name) + after + ";"
	}
	return "DO " + quote.Body(fmt.Sprintf("BEGIN EXECUTE %s || quote_ident(pg_get_userbyid(%d)) || %s; END",
		quote.Literal(before), role.OID, quote.Literal(after))) + ";"
}

func (s *setupPlanner) planGrants(_ context.Context, gaps setup.Gaps) error {
	grants := lists.Map(gaps, func(gap setup.Gap) string {
		return withRole("GRANT CREATE ON TABLESPACE "+quote.Identifier(s.Name)+" TO ", *gap.Role, "")
	})
	s.plan.AddSQL(s.db, "grant", "Let the application use the tablespace", grants...)
	return nil
}

func (p planner) addRevoke(ctx context.Context) error {
	roles, err := setup.ReadRoles(ctx, p.db, p.Tablespace.Grantees)
	revokes := lists.Map(roles, func(role setup.Role) string {
		return withRole("REVOKE CREATE ON TABLESPACE "+quote.Identifier(p.Name)+" FROM ", role, " CASCADE")
	})
	if len(revokes) > 0 {
		p.plan.AddSQL(p.db, "revoke", "Revoke the application's use of the tablespace", revokes...)
	}
	return err
}
