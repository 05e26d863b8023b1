package provision

import (
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/state"
)

// A session that got the tablespace from ALTER ROLE or ALTER DATABASE keeps it
// until it ends, and once that setting is reset the server shows no trace of
// it. So the record remembers whom it was for.

// logins adds those that name the tablespace now to the ones that are known.
func (s *site) logins(known []state.Login) []state.Login {
	logins := slices.Clone(known)
	for _, o := range s.setting.overridesNaming(s.name) {
		if login := find(logins, func(l state.Login) bool { return l.Database == o.Database && l.Role == o.Role }); login != nil {
			login.Until = time.Time{}
		} else {
			logins = append(logins, state.Login{Database: o.Database, Role: o.Role})
		}
	}
	return logins
}

// awaitLogins waits for such sessions to end. Their settings are gone by now.
func (s *site) awaitLogins(ctx context.Context, wait waiter, record *state.Setup) error {
	if len(record.Logins) == 0 {
		return nil
	}
	now, err := value[time.Time](ctx, s.link, anyDatabase, `select clock_timestamp()`)
	if err != nil {
		return err
	}
	for i, login := range record.Logins {
		if login.Until.IsZero() {
			record.Logins[i].Until = now.UTC()
		}
	}
	// A later run must not wait for sessions that have reconnected since.
	if err := state.Dir(s.StateDir).Save(*record); err != nil {
		return err
	}
	for _, login := range record.Logins {
		err := wait.until(ctx, func() (string, error) {
			sessions, err := values[string](ctx, s.link, anyDatabase, `
				select `+describeSession+` from pg_stat_activity
				where pid <> pg_backend_pid() and backend_type = 'client backend' and backend_start <= $1
				  and $2 in ('', datname::text) and $3 in ('', usename::text) order by pid`, login.Until, login.Database, login.Role)
			if err != nil || len(sessions) == 0 {
				return "", err
			}
			return "sessions that got the setting at login to reconnect: " + listed(sessions), nil
		})
		if err != nil {
			return err
		}
	}
	record.Logins = nil
	return nil
}
