package proof

import (
	"cmp"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

// A work is what one database does: so many relations a second, at so much CPU for each thousand.
type work struct {
	database    string
	churn, cost float64
	moved       bool
	oldPool     bool
}

func watch(l *Ledger, all ...work) *pgstat.Snapshot {
	s := &pgstat.Snapshot{TakenAt: cmp.Or(l.last, time.Unix(1, 0)).Add(time.Hour)}
	s.RAMDisks.At, s.Sessions.At = s.TakenAt, s.TakenAt
	for _, w := range all {
		churn := pgstat.Churn{Created: w.churn}
		cpu := pgstat.Rate{PerSecond: w.churn * w.cost / 1000, Known: true}
		session := pgstat.Session{Database: w.database, User: "app", Churn: churn, CPU: cpu}
		if w.oldPool {
			session.TempFiles.OnDisk = 4
		}
		s.Sessions.Value = append(s.Sessions.Value, session)
		database := pgstat.Database{Name: w.database, Churn: pgstat.Reading[pgstat.Churn]{Value: churn, At: s.TakenAt}}
		s.Databases.Value = append(s.Databases.Value, database)
		if w.moved {
			s.RAMDisks.Value = append(s.RAMDisks.Value, pgstat.RAMDisk{Database: w.database})
		}
	}
	for range 61 {
		s.TakenAt = s.TakenAt.Add(time.Second)
		l.Add(s)
	}
	return s
}

func TestOnlyALowerCostForTheSameWorkIsAGain(t *testing.T) {
	before := []work{{database: "erp", churn: 1000, cost: 1}, {database: "crm", churn: 100, cost: 4}, {database: "hr", churn: 500, cost: 2}}
	for name, c := range map[string]struct {
		after []work
		want  Cost
	}{
		"a real gain": {[]work{{"erp", 1000, 0.5, true, false}, {"hr", 500, 2, false, false}}, Cost{"", "1.00 s", "0.50 s", "-50%"}},
		"less demand": {[]work{{"erp", 100, 1, true, false}}, Cost{"", "1.00 s", "1.00 s", "+0%"}},
		"another mix": {[]work{{"erp", 100, 1, true, false}, {"crm", 100, 4, true, false}}, Cost{"", "2.50 s", "2.50 s", "+0%"}},
		"an old pool": {[]work{{"erp", 1000, 1, true, true}}, Cost{"", "1.00 s", "not seen", ""}},
	} {
		var l Ledger
		watch(&l, before...)
		rows := l.Compare(watch(&l, c.after...)).Rows
		c.want.Name = rows[0].Name
		if rows[0] != c.want {
			t.Errorf("%s: got %+v, want %+v", name, rows[0], c.want)
		}
		if rows[2].OnDisk != "unknown" {
			t.Errorf("%s: writes that were not read are %+v", name, rows[2])
		}
	}
}

func TestTheLastProfileOnDiskIsNeverForgotten(t *testing.T) {
	var l Ledger
	for i := range 50 {
		l.Merge(Ledger{Profiles: []Profile{{At: time.Unix(int64(i), 0), InRAM: i > 1, FileSystem: 1 / float64(i+1)}}})
	}
	if rows := l.profileRows(); len(l.Profiles) > 20 || rows[0].OnDisk != "50.0%" || rows[0].InRAM != "2.0%" {
		t.Errorf("%d profiles give %+v", len(l.Profiles), rows)
	}
}
