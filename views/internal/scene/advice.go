package scene

import (
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// jobKeys are the keys of the Findings pane, and of the wizard for a bench.
var jobKeys = map[advice.Job]string{
	advice.Fix: "f", advice.Rewrite: "R", advice.Recycle: "c", advice.KeepCatalogsSmall: "w", advice.EndSession: "K", advice.Bench: "b",
}

// WithKeys writes a remedy with a key in the place of each command that has one. The id is that of the finding on the screen, if any.
func (s *Scene) WithKeys(remedy advice.Remedy, id string) string {
	remedy = slices.Clone(remedy)
	for i, action := range remedy {
		command, ok := action.(advice.Command)
		if ok && s.Do.Plan != nil {
			remedy[i] = s.keyFor(command, id)
		}
	}
	return remedy.String()
}

func (s *Scene) keyFor(c advice.Command, id string) advice.Action {
	key, where := jobKeys[c.Job], ""
	switch {
	case c.Job == advice.Setup || c.Job == advice.Resize:
		return advice.Text(c.Sentence("run", "the wizard (press 6"+draw.If(len(s.Snapshot.RAMDisks.Value) > 0, ", then e)", ")")))
	case key == "":
		return c
	case c.Job == advice.EndSession:
		where = fmt.Sprintf(" on pid %d in pane 2", c.PID)
	case c.Job == advice.Bench:
		where = " in pane 6"
	case c.Finding != "" && c.Finding != id:
		where = " on " + c.Finding + " in pane 5"
	}
	return advice.Text(c.Sentence("press", draw.If(c.Imperative, key, "the "+key+" key")+where))
}
