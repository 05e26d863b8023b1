package views

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// When the console covers a cluster, the operator can open one database. This file narrows the frames to it.

// showsAll reports whether rows of several databases stand side by side.
func (s *scene) showsAll() bool { return s.coversCluster && s.opened == "" }

// openDatabase narrows the latest frame, and those that follow, to a database. An empty name stands for all.
func (s *scene) openDatabase(name string, latest Frame) {
	s.opened, s.paused = name, s.paused && s.do.Replay != nil
	s.zoom = &zoom{level: s.zoom.level}
	s.show(latest)
	s.do.Open(name)
}

// show puts a frame on the screen. What is critical stays in sight, whichever database it is about.
func (s *scene) show(frame Frame) {
	s.Frame, s.allFindings, s.unchecked = frame, frame.Findings, nil
	s.loadPast()
	if s.opened == "" {
		return
	}
	s.Snapshot = s.narrow(frame.Snapshot)
	s.Snapshot.Sessions.Value = slices.DeleteFunc(slices.Clone(frame.Snapshot.Sessions.Value), func(session pgstat.Session) bool {
		return session.Database != s.opened
	})
	s.Omitted = 0 // their databases are not known
	s.Findings = slices.DeleteFunc(slices.Clone(frame.Findings), func(f diagnose.Finding) bool {
		return f.Database != "" && f.Database != s.opened && f.Severity != diagnose.Critical
	})
}

func (s *scene) narrow(snapshot pgstat.Snapshot) pgstat.Snapshot {
	return narrow(snapshot, s.opened, s.do.Replay != nil)
}

// narrow gives a snapshot the churn and the catalogs of the open database.
func narrow(snapshot pgstat.Snapshot, opened string, recorded bool) pgstat.Snapshot {
	if opened == "" || opened == snapshot.Database {
		return snapshot
	}
	d, _ := databaseNamed(&snapshot, opened)
	if recorded {
		d.Churn, d.Catalogs = orNotRecorded(d.Churn), orNotRecorded(d.Catalogs)
	}
	return snapshot.For(d)
}

// databaseNamed gives only the name if the snapshot lacks the database.
func databaseNamed(s *pgstat.Snapshot, name string) (_ pgstat.Database, found bool) {
	for i := range s.Databases.Value {
		if s.Databases.Value[i].Name == name {
			return s.Databases.Value[i], true
		}
	}
	return pgstat.Database{Name: name}, false
}

func orNotRecorded[T any](section pgstat.Section[T]) pgstat.Section[T] {
	if section.At.IsZero() && section.Problem == "" {
		section.Problem = "not recorded for this database"
	}
	return section
}

// headline is a finding's summary, with its database if that is not plain.
func (s *scene) headline(f diagnose.Finding) string { return s.inDatabase(f.Database, f.Summary) }

// inDatabase puts a database's name before a text, unless the header names it.
func (s *scene) inDatabase(database, text string) string {
	if database == "" || database == s.Snapshot.Database && !s.showsAll() {
		return text
	}
	const longest = 18 // the text matters more
	return draw.Shorten(database, longest) + ": " + text
}
