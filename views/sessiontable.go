package views

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

func (l *sessionList) titled(title string, width, height int) draw.Block {
	title += draw.If(l.Opened == "", ", cluster", " in "+l.Opened)
	if by := groupings[l.grouping]; l.openGroup != nil {
		title += ", " + by.name() + " " + cmp.Or(*l.openGroup, "none")
	} else if l.showsTotals() {
		title += ", totals by " + by.name()
	}
	order := l.Order().Name
	if order != sizeColumn.name() || l.Reversed {
		title += ", sorted by " + order + draw.If(l.Reversed, ", reversed", "")
	}
	section := l.Snapshot.Sessions
	owners := l.Snapshot.Ownership
	if section.Known() && owners.Known() && owners.At.Before(section.At) {
		section.At = owners.At
	}
	return scene.Panel(l.Scene, title, section, width, height, l.table)
}

// columns picks those that fit. The one that the list is sorted by is always among them.
func (l *sessionList) columns(width int) ([]*sessionColumn, draw.Table) {
	const narrow = 60
	offered := sessionColumns
	if l.showsTotals() {
		offered = append([]*sessionColumn{groupings[l.grouping], countColumn}, numbersOf(sessionColumns)...)
	}
	sortedBy := offered[slices.IndexFunc(offered, func(c *sessionColumn) bool { return c.name() == l.Order().Name })]
	need := func(c *sessionColumn) int {
		switch {
		case c == offered[0], c == sortedBy:
			return 0
		case width < narrow && c == filesColumn: // the overview is about space
			return stateColumn.need
		case l.ShowsAll() && c == databaseColumn: // databases often share one role, so the database says more
			return roleColumn.need
		case l.ShowsAll() && c == roleColumn:
			return databaseColumn.need
		}
		return c.need
	}
	widthOf := func(c *sessionColumn) int {
		switch {
		case c == offered[0] && l.showsTotals():
			return min(max(width/4, c.width), 40)
		case l.showsTotals():
			return c.width + 1 // for a plus sign
		case c == databaseColumn, c == roleColumn:
			return min(max(width/13, c.width), 24)
		case c == applicationColumn:
			return min(max(width/11, c.width), 24)
		case c == filesColumn && width >= narrow:
			return c.width + 1
		}
		return c.width
	}
	hasStatement := width >= narrow && !l.showsTotals()
	statementWidth := draw.If(hasStatement, max(width/8, len(statementColumn.title)), 0)
	room := width - draw.If(hasStatement, statementWidth+2, 0) // text that follows a number has a wider gap
	var fitting []*sessionColumn
	for _, c := range slices.SortedStableFunc(slices.Values(offered), func(a, b *sessionColumn) int { return need(a) - need(b) }) {
		if room >= widthOf(c)+1 || need(c) == 0 {
			fitting, room = append(fitting, c), room-widthOf(c)-1
		}
	}
	shown := slices.DeleteFunc(slices.Clone(offered), func(c *sessionColumn) bool { return !slices.Contains(fitting, c) })
	if hasStatement {
		shown = append(shown, statementColumn)
	}
	table := draw.Table{Width: width, Columns: make([]draw.Column, len(shown))}
	rows, blank := l.source(), sessionRow{Session: &pgstat.Session{}}
	for i, c := range shown {
		// A column that has had a value stays, so that the table does not jump.
		l.filled[c] = l.filled[c] || c.compare == nil || slices.ContainsFunc(rows, func(r sessionRow) bool { return c.compare(r, blank) != 0 })
		table.Columns[i] = draw.Column{Title: c.title, Width: widthOf(c), Right: c.number || c == pidColumn, Empty: !l.filled[c] && need(c) > 0}
		for j := 0; c.text != nil && j < len(rows); j++ {
			table.Columns[i].Wants = max(table.Columns[i].Wants, utf8.RuneCountInString(c.text(rows[j].Session)))
		}
	}
	table.Widen(statementWidth)
	return shown, table
}

func (l *sessionList) table(_ []pgstat.Session, width, height int) draw.Block {
	columns, table := l.columns(width - 1)
	cells := make([]draw.Span, len(columns))
	view := l.Draw(table.Heading(), width, height-1, func(row sessionRow) draw.Line {
		for i, column := range columns {
			cells[i] = column.cell(l.Scene, row, table.Columns[i].Width)
		}
		return table.Row(cells...)
	})
	return append(view.Lines, l.footnote(view.Hidden, view.Rows == 0))
}

func stateCell(s *scene.Scene, session *pgstat.Session) draw.Span {
	var lasted string
	since := s.Now().Sub(session.StateSince)
	if since >= time.Second && !session.StateSince.IsZero() {
		lasted = " " + units.Duration(since)
	}
	switch {
	case session.State == "":
		return draw.Faint.Text("?")
	case session.State == "active":
		return draw.Green.Text("active" + lasted)
	case strings.HasPrefix(session.State, "idle in"):
		return draw.Amber.Text("in tx" + lasted)
	}
	return draw.Plain.Text(session.State + lasted)
}

// footnote counts the sessions and the files that the rows do not show.
func (l *sessionList) footnote(hidden int, none bool) draw.Line {
	var notes []string
	hidden += l.Omitted
	switch {
	case none && l.Filtered():
		notes = append(notes, "no session matches")
	case none:
		notes = append(notes, "no sessions")
	case hidden > 0:
		notes = append(notes, "and "+units.Count(int64(hidden))+" more")
	}
	owners := l.Snapshot.Ownership.Value
	if owners.Leftover.Files > 0 {
		notes = append(notes, units.Bytes(owners.Leftover.Bytes)+" left by ended sessions")
	}
	if owners.Unknown.Files > 0 {
		notes = append(notes, units.Bytes(owners.Unknown.Bytes)+" of unknown owner")
	}
	return draw.Line{draw.Faint.Text(" " + strings.Join(notes, "; "))}
}
