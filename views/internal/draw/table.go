package draw

// A Column is one column of a Table.
type Column struct {
	Title string
	Width int // zero for whatever is left
	Right bool
	From  int // a table narrower than this leaves the column out
}

// A Table lines cells up under titles, with more columns as it gets wider.
type Table struct {
	Columns []Column
	Width   int
}

// Heading is the row of titles.
func (t Table) Heading() Line {
	cells := make([]Span, len(t.Columns))
	for i, column := range t.Columns {
		cells[i] = Faint.Text(column.Title)
	}
	return t.Row(cells...)
}

// Row takes one cell for each column, shown or not.
func (t Table) Row(cells ...Span) Line {
	row := make(Line, 0, 2*len(cells)+2)
	for i, gap := range t.shown {
		switch column := t.Columns[i]; {
		case column.Width == 0:
			row = append(row, Gap(gap), cells[i].cut(t.Rest()))
		case column.Right:
			row = append(row, Gap(gap), cells[i].Right(column.Width))
		default:
			row = append(row, Gap(gap), cells[i].Left(column.Width))
		}
	}
	return row
}

// Rest is the width that the fixed columns leave.
func (t Table) Rest() int {
	rest := t.Width
	for i, gap := range t.shown {
		rest -= gap + t.Columns[i].Width
	}
	return max(rest, 0)
}

// shown yields the columns that fit, each with the gap before it.
func (t Table) shown(yield func(column, gap int) bool) {
	gap, afterNumber := 0, false
	for i, column := range t.Columns {
		if t.Width < column.From {
			continue
		}
		if afterNumber && !column.Right {
			gap++ // keep text apart from the number before it
		}
		if !yield(i, gap) {
			return
		}
		gap, afterNumber = 1, column.Right
	}
}

// Texts is a [Table.Row] of plain text.
func (t Table) Texts(texts ...string) Line {
	cells := make([]Span, len(texts))
	for i, text := range texts {
		cells[i] = Plain.Text(text)
	}
	return t.Row(cells...)
}
