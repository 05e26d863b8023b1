package diagnose

import (
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/pgstat"
)

func TestAFindingAboutTheClusterGoesByItsCulpritsPlatform(t *testing.T) {
	for role, want := range map[string]string{"usr1c": "Have 1C restart its working processes", "etl": "Have the pool renew"} {
		s := withDatabase(pgstat.Database{Name: "erp", PlatformUse: pgstat.PlatformUse{Platform: platform.OneC, Owner: "usr1c"}})
		s.Sessions = read([]pgstat.Session{{PID: 7, User: role, Database: "erp"}})
		s.SessionCosts = read(pgstat.SessionCosts{Kept: []pgstat.KeptMemory{{PID: 7, Bytes: largePool}}})
		findings := Findings(s)
		if len(findings) != 1 || !strings.HasPrefix(findings[0].Remedy.String(), want) || (findings[0].Platform == "1C") != (role == "usr1c") {
			t.Errorf("for %s: %+v", role, findings)
		}
	}
}
