package visit

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func known[T any](value T) pgstat.Reading[T] { return pgstat.Reading[T]{Value: value, At: noon} }

func ranked(databases ...pgstat.Database) (ranking []*candidate) {
	for _, d := range databases {
		ranking = append(ranking, &candidate{Database: &d, trouble: trouble(&d), hostKnowsChurn: true, hostKnowsSizes: true})
	}
	slices.SortFunc(ranking, worstFirst)
	return ranking
}

func churning(name string, rate float64) pgstat.Database {
	return pgstat.Database{Name: name, Churn: known(pgstat.Churn{Created: rate})}
}

func TestAStallOutranksAStormAndAStormOutranksBloat(t *testing.T) {
	var names []string
	for _, c := range ranked(
		pgstat.Database{Name: "quiet"},
		pgstat.Database{Name: "honest", CatalogBytes: known[int64](8 * units.GiB), Bloat: known([]pgstat.Bloat{})},
		pgstat.Database{Name: "bloated", Bloat: known([]pgstat.Bloat{{Bytes: units.GiB, Compact: units.MiB}})},
		churning("storm", 2000),
		pgstat.Database{Name: "stalled", CatalogLock: &connect.CatalogLockError{}},
	) {
		names = append(names, c.Name)
	}
	if want := []string{"stalled", "storm", "bloated", "honest", "quiet"}; !slices.Equal(names, want) {
		t.Errorf("got %v, want %v", names, want)
	}
}

func TestTheFocusMovesOnlyToWhatIsClearlyWorseForAWhile(t *testing.T) {
	f := focus{name: "erp"}
	for second, step := range []struct {
		crm          float64
		pinned, want string
	}{
		{120, "", "erp"}, {900, "", "erp"}, {900, "", "erp"}, {0, "", "erp"}, {900, "", "erp"}, {900, "", "erp"}, {900, "", "erp"},
		{900, "", "crm"}, {900, "erp", "erp"}, {900, "gone", "erp"},
	} {
		f.pinned = step.pinned
		f.follow(ranked(churning("erp", 100), churning("crm", step.crm)), noon.Add(time.Duration(second)*2*time.Second), true)
		if f.name != step.want {
			t.Fatalf("at step %d the focus is %s, want %s", second, f.name, step.want)
		}
	}
}

func TestABusyDatabaseWithoutTempTablesHasTheFocusOnlyIfNoOtherHasSymptoms(t *testing.T) {
	at := func(sessions float64, d pgstat.Database) pgstat.Database {
		d.Busy, d.TempFiles = known(sessions), known(pgstat.Split{})
		return d
	}
	for name, c := range map[string]struct {
		erp  pgstat.Database
		want string
	}{
		"a storm that takes less time": {at(0.3, churning("erp", 2800)), "erp"},
		"a storm that takes no time":   {at(0.01, churning("erp", 200)), "erp"},
		"a trickle":                    {at(0.01, churning("erp", 2)), "bi"},
		"nothing":                      {at(0, churning("erp", 0)), "bi"},
	} {
		for _, before := range []string{"erp", "bi"} {
			f, ranking := focus{name: before}, ranked(at(2, churning("bi", 0)), c.erp)
			f.follow(ranking, noon, false)
			if f.name != c.want || ranking[0].Name != "bi" {
				t.Errorf("beside %s, the focus went from %s to %s, and %s ranks first", name, before, f.name, ranking[0].Name)
			}
		}
	}
}

func TestADatabaseWithAReasonIsVisitedBeforeTheOthers(t *testing.T) {
	p := pace{4 * time.Second, 12 * time.Second}
	ranking := ranked(churning("focus", 900), churning("busy", 50), pgstat.Database{Name: "idle"})
	ranking[0].isFocus = true
	for _, c := range ranking {
		c.last = lastVisit{at: noon, count: 2}
	}
	name := func(c *candidate) string { return cmp.Or(c, &candidate{Database: &pgstat.Database{}}).Name }
	for after, want := range map[time.Duration][2]string{5 * time.Second: {}, time.Minute: {"busy", ""}, 2 * time.Hour: {"busy", "idle"}} {
		if other, routine := mostOverdue(ranking, noon.Add(after), p); [2]string{name(other), name(routine)} != want {
			t.Errorf("after %s: got %q and %q, want %q", after, name(other), name(routine), want)
		}
	}
}
