package diagnose

import (
	"iter"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A Subject is what a rule is applied to: the cluster, and for a rule about one database, that one.
type Subject struct {
	*pgstat.Snapshot
	DB *pgstat.Database // nil for a rule about the whole cluster
}

// About returns the subject of a finding about a database, or about the whole cluster if the name is empty.
func About(s *pgstat.Snapshot, database string) Subject {
	if database == "" {
		return Subject{Snapshot: s}
	}
	return Subject{s, s.Database(database)}
}

// in always has a DB, also for a session that is in no database.
func (s Subject) in(database string) Subject { return Subject{s.Snapshot, s.Database(database)} }

func (s Subject) covers(database string) bool { return s.DB == nil || s.DB.Name == database }

// A scope says what a rule is about.
type scope int

const (
	// wholeCluster applies the rule once. It may set Finding.Database itself.
	wholeCluster scope = iota
	// watchedDatabase applies it to each database that passes the snapshot's filter.
	watchedDatabase
	// anyDatabase applies it to each database whatever the filter, since it needs no connection to them.
	anyDatabase
)

// subjects yields those of a scope, the worst database first.
func (sc scope) subjects(s *pgstat.Snapshot) iter.Seq[Subject] {
	return func(yield func(Subject) bool) {
		if sc == wholeCluster {
			yield(Subject{Snapshot: s})
			return
		}
		for d := range s.Watched() {
			if !yield(Subject{s, d}) {
				return
			}
		}
		for i := 0; sc == anyDatabase && i < len(s.Databases.Value); i++ {
			d := &s.Databases.Value[i]
			if !s.Watches(d.Name) && !yield(Subject{s, d}) {
				return
			}
		}
	}
}
