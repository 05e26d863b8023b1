package wizard

import (
	"fmt"
	"slices"
	"testing"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

func TestRolesSurviveTheirField(t *testing.T) {
	want := []string{"ErpApp", `odd, "one"`, "two words"}
	got, err := splitRoles(" " + joinRoles(want) + ", ")
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheFormGivesOnlyWhatWasProposedOrTyped(t *testing.T) {
	survey := ramdisk.Survey{
		Databases: []string{"erp", "crm", "hr"}, InRAM: []string{"hr"},
		Proposal: ramdisk.Spec{Databases: []string{"erp"}, Roles: []string{"app"}, Size: units.GiB},
	}
	for want, edit := range map[string]func(*chooseStage){
		"[erp] for [app]: 1 GiB, may grow true, no service false":    func(*chooseStage) {},
		"[erp] for [app]: 1 GiB, may grow true, no service true":     func(c *chooseStage) { c.on[serviceRow] = false },
		"[erp] for [app]: 2 GiB, may grow false, no service false":   func(c *chooseStage) { c.typed[sizeRow].Insert("2G") },
		"[erp] for [app]: 0 B, may grow false, no service false":     func(c *chooseStage) { c.survey.InRAM = []string{"erp"} },
		"[erp crm hr] for []: 0 B, may grow false, no service false": func(c *chooseStage) { c.tick("crm", "hr") },
	} {
		c := newChooseStage(New(&scene.Scene{}), survey)
		edit(c)
		s, _, err := c.spec()
		got := fmt.Sprintf("%v for %v: %s, may grow %v, no service %v", s.Databases, s.Roles, units.Bytes(s.Size), s.MayGrow, *s.NoService)
		if got != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}
