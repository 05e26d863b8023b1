package views

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A blockerList is the tree of who blocks whom, in which a session can be chosen.
type blockerList struct {
	*scene
	list   scroller
	chosen *diagnose.Block // as it was then; the first root if there is none
}

type blockRow struct {
	*diagnose.Block
	depth int
}

func (l *blockerList) rows() (rows []blockRow, chosen int) {
	for _, root := range diagnose.BlockTrees(l.Snapshot) {
		root.Walk(func(b *diagnose.Block, depth int) { rows = append(rows, blockRow{b, depth}) })
	}
	return rows, max(0, slices.IndexFunc(rows, func(row blockRow) bool { return l.chosen != nil && row.PID == l.chosen.PID }))
}

func (l *blockerList) bindings(rows []blockRow, chosen int) []binding {
	withChosen := func(do func(pgstat.Session)) func() {
		return func() {
			if session := rows[chosen].Session; session != nil {
				do(*session)
			} else {
				l.say(draw.Warn, "That is no client's session: see the finding in pane 5.")
			}
		}
	}
	return append([]binding{
		moves("choose", l.list.page, func(by int) { l.chosen = rows[within(chosen+by, len(rows))].Block }),
		bind("enter", "details", withChosen(func(s pgstat.Session) { l.open(newSessionPage(l.scene, s)) })),
	}, signalBindings(l.scene, withChosen)...)
}

func (l *blockerList) box(rows []blockRow, chosen, width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	var content draw.Block
	for i, end := l.list.around(chosen, len(rows), innerHeight); i < end; i++ {
		content = append(content, listRow(l.row(rows[i]), i == chosen, innerWidth))
	}
	return draw.Box("Who blocks whom", l.list.note(), content, width, height)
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
