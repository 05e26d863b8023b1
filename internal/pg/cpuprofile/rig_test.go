package cpuprofile_test

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// habit runs some statements once on each connection, and then repeats another.
func habit(repeated string, first ...string) storm.Habit {
	return func(round int) []string {
		if round == 0 && len(first) > 0 {
			return first
		}
		return []string{repeated}
	}
}

func loop(times int, body string) string {
	return fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP %s; END LOOP; END $$", times, body)
}

// load runs clients until the test ends, and returns once they have worked for a while.
func load(t testing.TB, c *pgtest.Cluster, clients ...storm.Client) *storm.Storm {
	running := storm.Start(t.Context(), c.AppString(), clients...)
	t.Cleanup(func() {
		for _, err := range running.Stop() {
			t.Error(err)
		}
	})
	pgtest.Until(t, "the load runs", func() bool { return running.Statements() > int64(5*len(clients)) })
	return running
}

// take samples for as long as this machine needs to give the server some CPU, and checks what holds for every profile.
func take(t *testing.T, c *pgtest.Cluster) (p cpuprofile.Profile) {
	t.Helper()
	length := time.Second
	pgtest.Eventually(t, func() (err error) {
		p, err = cpuprofile.Take(t.Context(), pgtest.Parse(t, c.AdminString()), length)
		pgtest.Must(t, err)
		if p.Samples < 150 {
			length = min(2*length, 16*time.Second)
			return fmt.Errorf("%d samples: %s", p.Samples, p.WhyUnknown)
		}
		return nil
	})
	t.Log("\n" + profile.Text(p))
	var causes, statements float64
	for _, share := range p.Shares {
		causes += share
	}
	for _, s := range p.Statements {
		statements += s.Share
	}
	if math.Abs(causes-1) > 1e-9 || math.Abs(statements-1) > 1e-9 {
		t.Errorf("the causes add up to %v, and the statements to %v", causes, statements)
	}
	if lost := shareOf(p.Statements, "unknown"); lost > 0.15 {
		t.Errorf("%.2f of the stacks were not unwound", lost)
	}
	return p
}

func shareOf(parts []cpuprofile.Part, prefix string) (share float64) {
	for _, part := range parts {
		if strings.HasPrefix(part.Name, prefix) {
			share += part.Share
		}
	}
	return share
}

var catalogWork = habit(loop(20, "CREATE TYPE pg_temp.v AS (a int, b int, c text, d text, e date); DROP TYPE v"))
