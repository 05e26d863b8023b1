//go:build scene

package scene

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// timeNamingAHolder times the console from the moment that a session starts to fill the RAM disk
// until its pid is shown with a size of 10 MiB or more. There are 500,000 files, and every session is busy.
func (s *scene) timeNamingAHolder(b *testing.B) {
	pooled := s.App()
	pooled.Exec("CREATE TEMP TABLE hog (note text)")
	defer s.busy()()
	defer s.storm(stormPause).Stop()
	r := s.start(tools[0])
	r.untilScanned(s)
	time.Sleep(5 * time.Second) // so that the first readings have spent their savings

	const mebibytes = "SELECT repeat('x', 1000) note FROM generate_series(1, 7 * 128 * %d)"
	steadily := "DO $$ BEGIN FOR i IN 1..200 LOOP INSERT INTO hog " + fmt.Sprintf(mebibytes, 1) + "; PERFORM pg_sleep(0.05); END LOOP; END $$"
	timeIt := func(name string, session *pgtest.Session, statement string) {
		began := time.Now()
		session.Background(statement)
		r.until(s, regexp.MustCompile(fmt.Sprintf(`\b%d\b.* \d{2,3}(\.\d)? ?M`, session.PID)))
		b.ReportMetric(time.Since(began).Seconds(), name+"-s")
		time.Sleep(time.Until(began.Add(15 * time.Second)))
	}
	timeIt("pooled", pooled, steadily)
	newcomer := s.App()
	newcomer.Exec("CREATE TEMP TABLE hog (note text)")
	timeIt("new", newcomer, steadily)
	timeIt("sudden", s.App(), "CREATE TEMP TABLE hog AS "+fmt.Sprintf(mebibytes, 80))
}
