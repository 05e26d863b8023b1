package diagnose

import (
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

// quoteStatements adds the statements that took the most of some time.
func (f *Finding) quoteStatements(part pgstat.ServerTime) {
	for i, statement := range part.Statements() {
		if i == 0 || statement.Sessions >= listedShare*part.Sessions() {
			f.addShape(statement.Key)
		}
	}
}

// isBlamed reports whether a client is among Who.
func (f *Finding) isBlamed(client pgstat.Client) bool {
	return slices.ContainsFunc(f.Who, func(c Culprit) bool { return c.Client == client })
}

// A pool is a client in one database.
type pool struct {
	pgstat.Client
	database string
}

func poolOf(w *pgstat.Work) pool { return pool{w.Client, w.Database} }

// tempUsers tells for each pool whether it is seen to use temp tables. A pool is left out if it is seen to use none.
func tempUsers(s Subject) map[pool]bool {
	users := map[pool]bool{}
	for i := range s.Sessions.OrZero() {
		session := &s.Sessions.Value[i]
		if !s.covers(session.Database) {
			continue
		}
		its := pool{session.Who(), session.Database}
		if has := hasTempTables(session); has || !session.TempKnown && !s.Server.OrZero().InRecovery {
			users[its] = users[its] || has
		}
	}
	for i := range s.Databases.Value {
		d := &s.Databases.Value[i]
		for _, seen := range caught(Subject{s.Snapshot, d}) {
			if seen.Statement != "" {
				users[pool{seen.Client, d.Name}] = true
			}
		}
	}
	for _, w := range s.ServerTime.OrZero() {
		if w.Kind == "CREATE TEMP" {
			users[poolOf(&w)] = true
		}
	}
	return users
}

// ofTempUsers is the part of some time that is spent by pools that use temp tables, or may do so unseen.
func ofTempUsers(s Subject, all pgstat.ServerTime) pgstat.ServerTime {
	if len(all) == 0 {
		return nil
	}
	users := tempUsers(s)
	return all.Where(func(w *pgstat.Work) bool {
		_, may := users[poolOf(w)]
		return may
	})
}

func hasTempTables(session *pgstat.Session) bool {
	return session.TempFiles.Total() > 0 || session.Churn.PerSecond() > 0 || session.Kind == "CREATE TEMP"
}
