package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestOnlyAHarmfulChangeThatStillStandsInAWatchedDatabaseIsNamed(t *testing.T) {
	worse := proof.Row{Database: "bi", Change: proof.WorkMem, Verdict: proof.Worse, Ratio: 1.3, Low: 1.1, High: 1.5}
	undone, paid := worse, worse
	undone.Undone, paid.Verdict = time.Now(), proof.Gain
	for name, c := range map[string]struct {
		only   string
		change proof.Row
		named  bool
	}{
		"it stands": {"", worse, true}, "in the named database": {"bi", worse, true},
		"in another": {"erp", worse, false}, "undone": {"", undone, false}, "it paid": {"", paid, false},
	} {
		text := Text(pgstat.Snapshot{Only: c.only, Focus: c.only}, nil, []proof.Row{c.change})
		named, allWell := strings.Contains(text, "pgtempest fix spilling -d bi --revert\n"), strings.Contains(text, "nothing is wrong")
		if named != c.named || allWell == c.named {
			t.Errorf("%s:\n%s", name, text)
		}
	}
}
