package diagnose

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
)

func TestCommandsInARemedyNameTheDatabase(t *testing.T) {
	const remedy = "Run pgtempest fix ram-disk-filling%s --pid 7, or pgtempest setup%[1]s; pgtempest bench measures it."
	for name, want := range map[string]string{
		"": "", "erp": " -d erp", "Склад 2": " -d 'Склад 2'", "o'k $1": ` -d 'o'\''k $1'`, "a=b": ` -d 'dbname='\''a=b'\'''`,
		"\xf1\x1b[2J": ` -d $'\xf1\x1b[2J'`, "a  b": ` -d $'a\x20\x20b'`,
	} {
		if got := withDatabase(fmt.Sprintf(remedy, ""), name); got != fmt.Sprintf(remedy, want) {
			t.Errorf("for %q: %s", name, got)
		}
	}
}

func TestAnExpectedGapDoesNotHideAFailure(t *testing.T) {
	why := explainGaps(map[string][]string{clue.Closed: {"archive"}, "it timed out": {"crm"}}, 5)
	if !clue.IsFailure(why) || !NamesDatabases(why) || !strings.Contains(why, "crm: it timed out") || !strings.Contains(why, "archive") {
		t.Errorf("got %q", why)
	}
}
