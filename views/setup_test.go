package views

import (
	"fmt"
	"testing"
)

func TestAProposalIsOnlyForItsOwnDatabase(t *testing.T) {
	c := open(&fakeUI{text: "erp", more: []string{"crm"}})
	press(c, "6", "e")
	expect(t, press(c, " ", "down", " ", "down", " "), "[x] erp 1,840 yes, saves 9-44%", "[x] other ? - in RAM",
		"[x] crm ? no, saves 0-", "will get one", "3 of 3 ticked")
	expect(t, press(c, "enter"), "erp, other, crm", "Not worth it: crm (", "Worth it: erp", "no:1 GiB", "the others keep theirs")

	expect(t, press(c, "up", "up", "up", "2", "G"), "That resizes other.")
	expect(t, press(c, "down", "down", "down", " ", "down", " ", "enter"), "erp, crm", "2G", "no:resizes")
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
	expect(t, press(c, "home", "down"), "▸[ ] other ? - in RAM", "u take out")
	expect(t, press(c, "u"), "● Review", "Type yes")
	expect(t, press(c, "esc", "enter"), "and 197 more")
}

func TestTheWizardSaysWhatTheServiceDoes(t *testing.T) {
	c := open(&fakeUI{text: "erp"})
	expect(t, press(c, "6", "e"), "Service on")
	expect(t, press(c, "up", " "), "Service ← off →", "fails every session")
	expect(t, press(c, "up", "up", "2", "G"), "It is a limit")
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

func TestDecliningTheBenchmarkGoesBackToWhereItWasAskedFor(t *testing.T) {
	actions := (&fakeUI{text: "erp"}).actions()
	actions.Bench = func(func(float64, string), func(func(int) []string, error)) func() { return func() {} }
	c := NewConsole(Options{Actions: actions})
	c.Show(stormy(noon, "erp"))
	expect(t, press(c, "6", "e", "esc", "b"), "Press y to run it")
	expect(t, press(c, "esc"), "● Check")
	expect(t, press(c, "v", "b", "esc"), "● Proof", "no:Press y")
}
