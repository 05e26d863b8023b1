package views

import (
	"regexp"
	"strings"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
)

// A remedy is written for the command line. This file says the same in the console's keys.

var commandInText = regexp.MustCompile(`([Rr]un )?pgtempest (fix ([a-z-]+)|setup|bench|watch --vacuum-catalogs --enable)` +
	`( --rewrite| --recycle| --size| --levers| --pid (\d+))?( there\b)?`)

// inKeys rewrites the commands that a key can carry out. The finding is the one on the screen, if any.
func (s *scene) inKeys(text string, on Finding) string {
	if s.do.Plan == nil {
		return text
	}
	text = diagnose.WithoutDatabase(text, on.Database)
	return commandInText.ReplaceAllStringFunc(text, func(command string) string {
		match := commandInText.FindStringSubmatch(command)
		verb, name, id, flag, pid, elsewhere := match[1], match[2], match[3], match[4], match[5], match[6]
		key, where := "f", ""
		switch {
		case elsewhere != "" || flag == " --levers":
			return command
		case pid != "":
			key, where = "K", " on pid "+pid+" in pane 2"
		case name == "setup":
			return verb + "the wizard (press 6" + either(len(s.Snapshot.RAMDisks.Value) > 0, ", then e)", ")")
		case name == "bench":
			key, where = "b", " in pane 6"
		case id == "":
			key = "w"
		case flag != "":
			key = map[string]string{" --rewrite": "R", " --recycle": "c"}[flag]
		}
		if pid == "" && id != "" && id != on.ID {
			where = " on " + id + " in pane 5"
		}
		if verb == "" {
			return "the " + key + " key" + where
		}
		return strings.NewReplacer("Run", "Press", "run", "press").Replace(verb) + key + where
	})
}
