package views

import (
	"fmt"
	"slices"
	"testing"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
)

// specOf is what the wizard's form would plan.
func specOf(t *testing.T, c *Console) provision.Spec {
	t.Helper()
	spec, _, err := c.front().(*setupPane).stage.(*chooseStage).spec()
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func TestAProposalIsOnlyForItsOwnDatabase(t *testing.T) {
	c := open(&fakeUI{text: "erp", more: []string{"crm"}})
	press(c, "6", "e")
	if spec := specOf(t, c); spec.Size != units.GiB || !slices.Equal(spec.Roles, []string{"erp"}) || !slices.Equal(spec.Databases, []string{"erp"}) {
		t.Errorf("for one database: %+v", spec)
	}
	expect(t, press(c, " ", "down", " ", "down", " "), "[x] erp … … … will get one", "[x] other … … … in RAM", "[x] crm … … … will get one", "3 of 3 ticked")
	expect(t, press(c, "enter"), "erp, other, crm", "no:1 GiB", "the others keep theirs")
	if spec := specOf(t, c); spec.Size != 0 || spec.Roles != nil || len(spec.Databases) != 3 {
		t.Errorf("for three: %+v", spec)
	}

	expect(t, press(c, "up", "up", "up", "2", "G"), "That resizes other.")
	expect(t, press(c, "down", "down", "down", " ", "down", " ", "enter"), "erp, crm", "2G", "no:resizes")
	if spec := specOf(t, c); spec.Size != 2*units.GiB || !slices.Equal(spec.Databases, []string{"erp", "crm"}) {
		t.Errorf("with a typed size: %+v", spec)
	}
	// With no database named, provision would give the size to all.
	expect(t, press(c, " ", "a", "enter", "enter"), "● Choose", "no database is ticked")
}

func TestTheListCopesWithTwoHundredDatabases(t *testing.T) {
	fake := &fakeUI{text: "erp"}
	for i := range 198 {
		fake.more = append(fake.more, fmt.Sprintf("Бухгалтерия_филиала_%03d", i))
	}
	c := open(fake)
	expect(t, press(c, "6", "e", " ", "end", " "), "▸[x] Бухгалтерия_филиала_197", "of 200", "2 of 200 ticked", "no:take out")
	expect(t, press(c, "/", "б", "у", "х", " ", "_", "0", "5", "enter", "a"), "[x] Бухгалтерия_филиала_059", "12 of 200 ticked")
	expect(t, press(c, "esc", "a"), "199 of 200 ticked")
	expect(t, press(c, "home", "down"), "▸[ ] other … … … in RAM", "u take out")
	expect(t, press(c, "u"), "● Review", "Type yes")
	expect(t, press(c, "esc", "enter"), "and 197 more")
}

func TestTheWizardAddsTheServiceAndADefaultSizeMayGrow(t *testing.T) {
	c := open(&fakeUI{text: "erp"})
	expect(t, press(c, "6", "e"), "Service on")
	if spec := specOf(t, c); *spec.NoService || !spec.MayGrow {
		t.Errorf("with every default: %+v", spec)
	}
	expect(t, press(c, "up", " "), "Service ← off →", "fails every session")
	expect(t, press(c, "up", "up", "2", "G"), "It is a limit")
	if spec := specOf(t, c); !*spec.NoService || spec.MayGrow {
		t.Errorf("with a typed size and no service: %+v", spec)
	}
}

func TestTheReviewShowsEveryWarning(t *testing.T) {
	fake := &fakeUI{text: "erp"}
	for i := range 30 {
		fake.warnings = append(fake.warnings, fmt.Sprintf("Warning %d.", i))
	}
	c := open(fake)
	expect(t, press(c, "6", "e", "enter"), "Warning 0.", "more to read below", "no:Warning 29.")
	expect(t, press(c, "pgdown", "pgdown"), "Warning 29.", "no:more to read below", "Type yes")
}
