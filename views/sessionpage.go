package views

import (
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/output/status"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// A sessionPage follows one session. Its statement and its tables are read when it opens, and again on r.
type sessionPage struct {
	*scene.Scene
	session pgstat.Session // as it was last seen

	statement                      string
	statementProblem, tableProblem error
	tables                         []pgstat.TempTable
	tablesRead                     bool
	text                           list.Scroller
}

func newSessionPage(s *scene.Scene, session pgstat.Session) *sessionPage {
	p := &sessionPage{Scene: s, session: session, statement: session.Statement}
	p.read()
	return p
}

func (p *sessionPage) read() {
	wholeStatement(p.Scene, p.session, func(text string, err error) { p.statement, p.statementProblem = text, err })
	if p.Do.TempTables != nil {
		p.Do.TempTables(p.session, func(tables []pgstat.TempTable, err error) { p.tables, p.tableProblem, p.tablesRead = tables, err, true })
	}
}

func (p *sessionPage) Title() string { return fmt.Sprint("Session ", p.session.PID) }

func (p *sessionPage) Bindings() []input.Binding {
	withSession := func(do func(pgstat.Session)) func() { return func() { do(p.session) } }
	return slices.Concat([]input.Binding{
		p.BackBinding(), p.text.ScrollKeys(), input.Bind("r", "read again", p.read).OnlyIf(p.Do.TempTables != nil),
		p.CopyBinding("y", "copy", func() string { return p.statement }),
	}, signalBindings(p.Scene, withSession))
}

func (p *sessionPage) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	var content draw.Block
	sessions := p.Snapshot.Sessions.Value
	i := slices.IndexFunc(sessions, func(s pgstat.Session) bool { return s.PID == p.session.PID && s.Started.Equal(p.session.Started) })
	if i >= 0 {
		p.session = sessions[i]
	} else {
		content = draw.Warn.Wrap("It is no longer listed. These are its last figures.", innerWidth)
	}
	for _, fact := range status.SessionFacts(&p.Snapshot, p.session) {
		content = append(content, draw.Labelled(fact.Label, fact.Text, innerWidth)...)
	}
	if p.session.TempFiles.OnDisk > 0 && len(p.Snapshot.RAMDisks.Value) > 0 {
		content = append(content, draw.Labelled("why on disk", p.WhyOnDisk(&p.session), innerWidth)...)
	}
	// The longer of the two goes last, so that the other is in sight.
	first, last := draw.Strong.Wrap(p.statement, innerWidth), p.tableLines(innerWidth)
	if p.statementProblem != nil {
		first = append(first, draw.Faint.Wrap("That may be only its start: "+p.statementProblem.Error(), innerWidth)...)
	}
	if len(first) > len(last) && len(first) > 3 {
		first, last = last, first
	}
	return p.text.Box(p.Title(), slices.Concat(content, draw.Block{nil}, first, draw.Block{nil}, last), width, height)
}

func (p *sessionPage) tableLines(width int) (lines draw.Block) {
	switch {
	case p.Do.TempTables == nil:
		return nil
	case p.tableProblem != nil:
		return draw.Warn.Wrap("Its temp tables are unknown: "+p.tableProblem.Error()+".", width)
	case !p.tablesRead:
		return draw.Faint.Block("Reading its temp tables…")
	}
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Width: 8, Right: true}, {Width: 5}, {Width: 11, Right: true}, {Width: 11, Right: true}, {Width: 13, Right: true}, {},
	}}
	for i, title := range status.TableTitles {
		table.Columns[i].Title = title
	}
	if len(p.tables) > 0 {
		lines = draw.Block{table.Heading()}
	}
	for _, t := range p.tables {
		cells := status.TableCells(t)
		lines = append(lines, table.Texts(cells[:]...))
	}
	return append(lines, draw.Faint.Wrap(status.TablesNote(p.session, p.tables), width)...)
}
