package scene

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// When the console covers a cluster, the operator can open one database. This file narrows the frames to it.

// ShowsAll reports whether rows of several databases stand side by side.
func (s *Scene) ShowsAll() bool { return s.CoversCluster && s.Opened == "" }

// OpenDatabase narrows the latest frame, and those that follow, to a database. An empty name stands for all.
func (s *Scene) OpenDatabase(name string, latest Frame) {
	s.Opened, s.Paused = name, s.Paused && s.Do.Replay != nil
	s.zoom = &zoom{level: s.zoom.level}
	s.Show(latest)
	s.Do.Open(name)
}

// Show puts a frame on the screen. What is critical stays in sight, whichever database it is about.
func (s *Scene) Show(frame Frame) {
	s.Frame, s.AllFindings, s.unchecked = frame, frame.Findings, nil
	s.loadPast()
	if s.Opened == "" {
		return
	}
	s.Snapshot = s.narrow(frame.Snapshot)
	s.Snapshot.Sessions.Value = slices.DeleteFunc(slices.Clone(frame.Snapshot.Sessions.Value), func(session pgstat.Session) bool {
		return session.Database != s.Opened
	})
	s.Omitted = 0 // their databases are not known
	s.Findings = slices.DeleteFunc(slices.Clone(frame.Findings), func(f diagnose.Finding) bool {
		return f.Database != "" && f.Database != s.Opened && f.Severity != diagnose.Critical
	})
}

func (s *Scene) narrow(snapshot pgstat.Snapshot) pgstat.Snapshot {
	return narrow(snapshot, s.Opened, s.Do.Replay != nil)
}

// narrow gives a snapshot the churn and the catalogs of the open database.
func narrow(snapshot pgstat.Snapshot, opened string, recorded bool) pgstat.Snapshot {
	if opened == "" || opened == snapshot.Database {
		return snapshot
	}
	d, _ := DatabaseNamed(&snapshot, opened)
	if recorded {
		d.Churn, d.Catalogs = orNotRecorded(d.Churn), orNotRecorded(d.Catalogs)
	}
	return snapshot.For(d)
}

// DatabaseNamed gives only the name if the snapshot lacks the database.
func DatabaseNamed(s *pgstat.Snapshot, name string) (_ pgstat.Database, found bool) {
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

// Headline is a finding's summary, with its database if that is not plain.
func (s *Scene) Headline(f diagnose.Finding) string { return s.InDatabase(f.Database, f.Summary) }

// InDatabase puts a database's name before a text, unless the header names it.
func (s *Scene) InDatabase(database, text string) string {
	if database == "" || database == s.Snapshot.Database && !s.ShowsAll() {
		return text
	}
	const longest = 18 // the text matters more
	return draw.Shorten(database, longest) + ": " + text
}
