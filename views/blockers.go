package views

import (
	"cmp"
	"strings"

	"github.com/pgtempest/pgtempest/views/internal/list"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// A blockerList is the tree of who blocks whom, in which a session can be chosen.
type blockerList struct {
	*scene.Scene
	*list.List[blockRow, int32]
}

func newBlockerList(s *scene.Scene) blockerList {
	return blockerList{s, list.New(func() (rows []blockRow) {
		for _, root := range diagnose.BlockTrees(&s.Snapshot) {
			root.Walk(func(b *diagnose.Block, depth int) { rows = append(rows, blockRow{b, depth}) })
		}
		return rows
	}, func(row blockRow) int32 { return row.PID })}
}

type blockRow struct {
	*diagnose.Block
	depth int
}

func (l *blockerList) Bindings() []input.Binding {
	withSession := func(do func(pgstat.Session)) func() {
		return l.WithChosen(func(row blockRow) {
			if row.Session != nil {
				do(*row.Session)
			} else {
				l.Say(draw.Warn, "That is no client's session: see the finding in pane 5.")
			}
		})
	}
	details := withSession(func(s pgstat.Session) { l.Open(newSessionPage(l.Scene, s)) })
	return append([]input.Binding{l.MoveKeys("choose"), input.Bind("enter", "details", details)}, signalBindings(l.Scene, withSession)...)
}

func (l *blockerList) row(row blockRow) draw.Line {
	session := cmp.Or(row.Session, &pgstat.Session{})
	statement := draw.Faint.Text("  " + strings.Join(strings.Fields(cmp.Or(session.Statement, session.Kind)), " "))
	if row.depth == 0 {
		// The count comes first, because a name can fill the line.
		return draw.Line{draw.Plain.Text(units.Plural(int64(row.Holds), "session") + " held up by "), draw.Bad.Text(row.Name()), statement}
	}
	const deepestIndent = 8
	return draw.Line{
		draw.Gap(2 * min(row.depth-1, deepestIndent)), draw.Faint.Text("╰─"),
		draw.Plain.Textf(" pid %d waits %s for %s", row.PID, units.Duration(l.Now().Sub(row.Wait.Since)), row.Wants()), statement,
	}
}
