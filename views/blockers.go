package views

import (
	"cmp"
	"strings"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A blockerList is the tree of who blocks whom, in which a session can be chosen.
type blockerList struct {
	*scene
	*List[blockRow, int32]
}

func newBlockerList(s *scene) blockerList {
	return blockerList{s, newList(func() (rows []blockRow) {
		for _, root := range diagnose.BlockTrees(s.Snapshot) {
			root.Walk(func(b *diagnose.Block, depth int) { rows = append(rows, blockRow{b, depth}) })
		}
		return rows
	}, func(row blockRow) int32 { return row.PID })}
}

type blockRow struct {
	*diagnose.Block
	depth int
}

func (l *blockerList) bindings() []binding {
	withSession := func(do func(pgstat.Session)) func() {
		return l.WithChosen(func(row blockRow) {
			if row.Session != nil {
				do(*row.Session)
			} else {
				l.say(draw.Warn, "That is no client's session: see the finding in pane 5.")
			}
		})
	}
	details := withSession(func(s pgstat.Session) { l.open(newSessionPage(l.scene, s)) })
	return append([]binding{l.MoveKeys("choose"), bind("enter", "details", details)}, signalBindings(l.scene, withSession)...)
}

func (l *blockerList) row(row blockRow) draw.Line {
	session := cmp.Or(row.Session, &pgstat.Session{})
	statement := draw.Faint.Text("  " + strings.Join(strings.Fields(cmp.Or(session.Statement, session.Kind)), " "))
	if row.depth == 0 {
		return draw.Line{draw.Bad.Text(row.Name()), draw.Plain.Text(" holds up " + units.Plural(int64(row.Holds), "session")), statement}
	}
	const deepestIndent = 8
	return draw.Line{
		draw.Gap(2 * min(row.depth-1, deepestIndent)), draw.Faint.Text("╰─"),
		draw.Plain.Textf(" pid %d waits %s for %s", row.PID, units.Duration(l.now().Sub(row.Wait.Since)), row.Wants()), statement,
	}
}
