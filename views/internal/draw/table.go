package draw

// A Column is one column of a Table.
type Column struct {
	Title string
	Width int // zero for whatever is left
	Right bool
	From  int // a table narrower than this leaves the column out
	// Wants is the width of its longest name. Empty is set if no row has anything to say in it.
	Wants int
	Empty bool
}

// A Table lines cells up under titles, with more columns as it gets wider.
type Table struct {
	Columns []Column
	Width   int
}

// Widen gives the names the room that is spare, and then that of the empty columns, the last first. It leaves some for the rest.
func (t Table) Widen(rest int) {
	for i := range t.shown {
		name := &t.Columns[i]
		for j := len(t.Columns) - 1; j >= 0 && name.Wants-name.Width > max(t.Rest()-rest, 0); j-- {
			if t.Columns[j].Empty {
				t.Columns[j].From = t.Width + 1
			}
		}
		name.Width = max(name.Width, min(name.Wants, name.Width+t.Rest()-rest))
	}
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
