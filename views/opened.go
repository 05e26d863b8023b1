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

// openDatabase shows one database, or all of them if the name is empty.
func (c *Console) openDatabase(name string) {
	s := &c.scene
	if s.changing != nil {
		s.say(draw.Warn, "A change is under way: wait until it ends.")
		return
	}
	if name != s.opened {
		s.opened, s.paused = name, s.paused && s.do.Replay != nil
		if _, benchmarking := c.setup.stage.(*proofStage); !benchmarking {
			c.setup.stage = nil // its proposal was for another database
		}
		s.show(c.latest)
		if s.do.Open != nil {
			s.do.Open(name)
		}
		s.zoom = &zoom{level: s.zoom.level}
		s.loadPast()
	}
	if name == "" {
		c.focus(databasesTab)
	} else {
		c.focus(0)
	}
}

// show puts a frame on the screen. What is critical stays in sight, whichever database it is about.
func (s *scene) show(frame Frame) {
	s.Frame, s.allFindings, s.unchecked = frame, frame.Findings, nil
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
