package diagnose

import (
	"iter"
	"slices"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A scope says what a rule is about, and so which views of a snapshot it is applied to.
type scope int

const (
	// wholeCluster applies the rule once. It may set Finding.Database itself.
	wholeCluster scope = iota
	// watchedDatabase applies it to the snapshot's Database, or to each if all are watched.
	watchedDatabase
	// anyDatabase applies it to each database even if only one is watched, since it needs no connection to them.
	anyDatabase
)

// A view is a snapshot as the rules of some scopes see it.
type view struct {
	pgstat.Snapshot
	ofDatabase, watched bool
}

func (v *view) suits(r rule) bool {
	if !v.ofDatabase {
		return r.scope == wholeCluster
	}
	return r.scope == anyDatabase || r.scope == watchedDatabase && v.watched
}

// views gives the cluster's view, and then each database's, the worst first.
func views(s pgstat.Snapshot) iter.Seq[*view] {
	return func(yield func(*view) bool) {
		v := &view{Snapshot: s}
		if !yield(v) {
			return
		}
		listed := false
		for i := range s.Databases.Value {
			d := &s.Databases.Value[i]
			listed = listed || d.Name == s.Database
			*v = view{narrow(s, d), true, s.AllDatabases || d.Name == s.Database}
			if !yield(v) {
				return
			}
		}
		if !listed { // the server has not answered, or a pooler has a name of its own for the database
			yield(&view{s, true, true})
		}
	}
}

// About returns the view of a snapshot in which a finding about a database is made.
// For an empty or unknown name that is the snapshot itself.
func About(s pgstat.Snapshot, database string) pgstat.Snapshot {
	i := slices.IndexFunc(s.Databases.Value, func(d pgstat.Database) bool { return d.Name == database })
	if i >= 0 {
		return narrow(s, &s.Databases.Value[i])
	}
	return s
}

// narrow leaves out the files, routes and objects of other databases. Sessions and waits stay the cluster's.
func narrow(s pgstat.Snapshot, d *pgstat.Database) pgstat.Snapshot {
	if d.Name != s.Database {
		s = s.For(*d)
	}
	s.TempFiles, s.TempBytes = d.TempFiles, d.TempBytes
	if s.AllDatabases {
		s.Ownership = d.Ownership
	}
	s.Routes.Value = filter(s.Routes.Value, func(r pgstat.Route) bool { return r.Database == d.Name })
	s.Lasting.Value = filter(s.Lasting.Value, func(o pgstat.LastingObject) bool { return o.Database == d.Name })
	return s
}
