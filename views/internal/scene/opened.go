package scene

import (
	"cmp"
	"slices"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// When the console covers a cluster, the operator can open one database. This file filters the frames by it.

// ShowsAll reports whether rows of several databases stand side by side.
func (s *Scene) ShowsAll() bool { return s.CoversCluster && s.Opened == "" }

// OpenDatabase filters the latest frame, and those that follow, by a database. An empty name stands for all.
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
	s.Snapshot.Focus = s.Opened
	s.Snapshot.Sessions.Value = slices.DeleteFunc(slices.Clone(frame.Snapshot.Sessions.Value), func(session pgstat.Session) bool {
		return session.Database != s.Opened
	})
	s.Omitted = 0 // their databases are not known
	s.Findings = slices.DeleteFunc(slices.Clone(frame.Findings), func(f diagnose.Finding) bool {
		return f.Database != "" && f.Database != s.Opened && f.Severity != diagnose.Critical
	})
}

// focusedOn puts the open database, if there is one, in place of the worst.
func focusedOn(snapshot pgstat.Snapshot, opened string) *pgstat.Snapshot {
	snapshot.Focus = cmp.Or(opened, snapshot.Focus)
	return &snapshot
}

// Headline is a finding's summary, with its database if that is not plain.
func (s *Scene) Headline(f diagnose.Finding) string { return s.InDatabase(f.Database, f.Summary) }

// InDatabase puts a database's name before a text, unless the header names it.
func (s *Scene) InDatabase(database, text string) string {
	if database == "" || database == s.Snapshot.Focus && !s.ShowsAll() {
		return text
	}
	const longest = 18 // the text matters more
	return draw.Shorten(database, longest) + ": " + text
}
