// Package list has the one list that every pane uses, and its parts: a window that scrolls, and a filter.
package list

import (
	"slices"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// A List is rows of which one is chosen. It filters, sorts and scrolls them.
// The choice is kept as an ID, so it survives a new frame and a change of order.
type List[Row any, ID comparable] struct {
	Scroller
	Filter
	source func() []Row
	id     func(Row) ID
	chosen *ID // nil for the first row

	orders   []Order[Row]
	order    int
	Reversed bool
}

// An Order is one way to sort a list. Ties keep the order of the source.
type Order[Row any] struct {
	Name    string
	Compare func(a, b Row) int
}

// New takes a source that returns a new slice each time, without the rows that [Filter.Matches] rejects.
func New[Row any, ID comparable](source func() []Row, id func(Row) ID, orders ...Order[Row]) *List[Row, ID] {
	return &List[Row, ID]{source: source, id: id, orders: orders}
}

// Indexes is a list of the numbers from zero up to a length.
func Indexes(length func() int) *List[int, int] {
	return New(func() (rows []int) {
		for i := range length() {
			rows = append(rows, i)
		}
		return rows
	}, func(i int) int { return i })
}

// Rows returns the rows in order, and the index of the chosen one.
func (l *List[Row, ID]) Rows() (rows []Row, chosen int) {
	rows = l.source()
	if len(l.orders) > 0 {
		slices.SortStableFunc(rows, l.Order().Compare)
	}
	if l.Reversed {
		slices.Reverse(rows)
	}
	return rows, max(0, slices.IndexFunc(rows, func(row Row) bool { return l.chosen != nil && l.id(row) == *l.chosen }))
}

// Choose moves the choice to a row.
func (l *List[Row, ID]) Choose(row Row) { l.chosen = new(l.id(row)) }

// WithChosen returns a function that calls do with the row that is then chosen, if there is one.
func (l *List[Row, ID]) WithChosen(do func(Row)) func() {
	return func() {
		if rows, chosen := l.Rows(); len(rows) > 0 {
			l.Choose(rows[chosen])
			do(rows[chosen])
		}
	}
}

// Order is the one that the list is sorted by.
func (l *List[Row, ID]) Order() Order[Row] { return l.orders[l.order] }

// SetOrders goes to the top of the list. It keeps the current order if that is among the new ones.
func (l *List[Row, ID]) SetOrders(orders []Order[Row]) {
	kept := slices.IndexFunc(orders, func(o Order[Row]) bool { return len(l.orders) > 0 && o.Name == l.Order().Name })
	l.orders, l.order, l.Reversed, l.chosen = orders, max(kept, 0), l.Reversed && kept >= 0, nil
}

// MoveKeys move the choice.
func (l *List[Row, ID]) MoveKeys(does string) input.Binding {
	return l.moves(does, func(by int) {
		if rows, chosen := l.Rows(); len(rows) > 0 {
			l.Choose(rows[max(0, min(chosen+by, len(rows)-1))])
		}
	})
}

// SortKey goes to the next order.
func (l *List[Row, ID]) SortKey() input.Binding {
	return input.Bind("s", "sort", func() { l.order, l.Reversed, l.chosen = (l.order+1)%len(l.orders), false, nil })
}

// ReverseKey turns the order round.
func (l *List[Row, ID]) ReverseKey() input.Binding {
	return input.Bind("S", "reverse the order", func() { l.Reversed, l.chosen = !l.Reversed, nil }).InHelpOnly()
}

// A View is a list as it was drawn.
type View[Row any] struct {
	Lines        draw.Block
	Chosen       Row
	Rows, Hidden int // how many there are, and how many of those are out of sight
}

// Draw draws the filter, the heading unless it is nil, and the rows around the chosen one.
func (l *List[Row, ID]) Draw(heading draw.Line, width, height int, line func(Row) draw.Line) View[Row] {
	rows, chosen := l.Rows()
	view := View[Row]{Lines: l.render(width), Rows: len(rows)}
	if heading != nil {
		view.Lines = append(view.Lines, append(draw.Line{draw.Row.Text(" ")}, heading...))
	}
	height = max(height-len(view.Lines), 0)
	l.Reveal(chosen, height)
	l.resize(len(rows), height)
	view.Hidden = max(len(rows)-height, 0)
	for i := l.top; i < min(l.top+height, len(rows)); i++ {
		mark, cells := draw.Row.Text(" "), line(rows[i])
		if i == chosen { // a glyph marks it as well as colour
			mark, cells = draw.ChosenRow.Text("▸"), cells.Fit(max(width-1, 0)).Tint(draw.Selected)
		}
		view.Lines = append(view.Lines, append(draw.Line{mark}, cells...))
	}
	if len(rows) > 0 {
		view.Chosen = rows[chosen]
	}
	return view
}
