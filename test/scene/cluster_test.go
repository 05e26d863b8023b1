//go:build scene

package scene

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// BenchmarkManyDatabases has 200 databases and 1,000 sessions, each with a temp table. The storm is in one database.
func BenchmarkManyDatabases(b *testing.B) {
	const databases, sessions = 200, 1000
	s := newScene(b, 10, "max_connections = 1100")
	s.manyDatabases = true
	admin := s.Connect("postgres", pgtest.Superuser)
	for i := 1; i < databases; i++ {
		admin.Exec(fmt.Sprintf("CREATE DATABASE база%d", i))
	}
	for i := 0; len(s.sessions) < sessions; i++ {
		s.sessions = append(s.sessions, s.Connect(fmt.Sprint("база", 1+i%(databases-1)), pgtest.App))
	}
	for _, session := range s.sessions {
		session.Exec("CREATE TEMP TABLE held AS SELECT 1 id")
	}
	admin.Exec("CHECKPOINT")
	admin.Close()
	s.compare("200 databases, idle")
	b.ReportMetric(s.timeDoctor().Seconds(), "doctor-idle-s")
	defer s.storm(stormPause).Stop()
	s.compare("200 databases, storm")
	b.ReportMetric(s.timeDoctor().Seconds(), "doctor-storm-s")
}

func (s *scene) timeDoctor() time.Duration {
	doctor := s.Pgtempest("doctor")
	doctor.Path, doctor.Env = os.Getenv("PGTEMPEST_PROGRAM"), s.environment(doctor.Env)
	began := time.Now()
	if result := pgtest.Finish(s.b, doctor); result.Code != 0 || strings.Contains(result.Stdout, "NOT CHECKED") {
		s.b.Fatalf("%+v", result)
	}
	return time.Since(began)
}

// BenchmarkRealRelations has 30,000 temp relations that are in the catalog too: four for each table.
func BenchmarkRealRelations(b *testing.B) {
	const tables = 30_000 / 4
	s := newScene(b, 1)
	s.moveToRAM()
	for _, session := range s.sessions {
		session.Exec(fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
			EXECUTE format('CREATE TEMP TABLE held%%s (id int PRIMARY KEY, note text)', i); END LOOP; END $$`, tables/len(s.sessions)))
	}
	defer s.storm(stormPause).Stop()
	s.compare("30,000 real relations, storm")
}
