package advice

import "testing"

func TestACommandNamesItsDatabaseForAShell(t *testing.T) {
	for name, want := range map[string]string{
		"": "", "erp": " -d erp", "Склад 2": " -d 'Склад 2'", "o'k $1": ` -d 'o'\''k $1'`, "a=b": ` -d 'dbname='\''a=b'\'''`,
		"\xf1\x1b[2J": ` -d $'\xf1\x1b[2J'`, "a  b": ` -d $'a\x20\x20b'`,
	} {
		got := Command{Job: EndSession, Finding: "disk-filling", Database: name, PID: 7}.Line()
		if got != "pgtempest fix disk-filling"+want+" --pid 7" {
			t.Errorf("for %q: %s", name, got)
		}
	}
}

func TestOnlyStatementsToPasteGetALineOfTheirOwn(t *testing.T) {
	remedy := Remedy{
		Text("Table a\nb is large."),
		Command{Job: Bench}.Run("", " first."),
		SQL{"Then:", "VACUUM;"},
		Text("Or wait."),
	}
	want := "Table a\nb is large. Run pgtempest bench first. Then:\nVACUUM;\nOr wait."
	if got := remedy.String(); got != want {
		t.Errorf("got %q", got)
	}
}
