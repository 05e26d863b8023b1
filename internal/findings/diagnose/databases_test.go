package diagnose

import (
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/pgstat"
)

func TestAnExpectedGapDoesNotHideAFailure(t *testing.T) {
	why := explainGaps(map[string][]string{pgstat.ErrClosed: {"archive"}, "it timed out": {"crm"}}, 5)
	if !clue.IsFailure(why) || !NamesDatabases(why) || !strings.Contains(why, "crm: it timed out") || !strings.Contains(why, "archive") {
		t.Errorf("got %q", why)
	}
}
