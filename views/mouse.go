package views

import (
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// The mouse does what the keys do. It finds what it points at on the screen that was drawn last.

const tabRow = 1

// Click handles the left button, at a column and a line counted from 0. It chooses a tab or a row, and opens a row that is chosen already.
func (c *Console) Click(x, y int) {
	c.scene.Notice = draw.Span{}
	if y == tabRow && y < len(c.drawn) {
		c.clickTab(x)
		return
	}
	column, onRow := c.rowAt(x, y)
	for chosen := 0; onRow && chosen < len(c.drawn); chosen++ {
		at, ink := rowMark(c.drawn[chosen], column)
		if at == column && ink == draw.ChosenRow {
			c.moveBy(y - chosen)
			if y == chosen && c.focusedField() == nil {
				c.Press("enter")
			}
			return
		}
	}
}

// Scroll handles the wheel, turned by so many steps downwards.
func (c *Console) Scroll(x, y, steps int) {
	const linesToAStep = 3
	_, onRow := c.rowAt(x, y)
	switch findings, ok := c.front().(*findingsPane); {
	case onRow:
		c.moveBy(steps)
	case ok:
		findings.text.Scroll(linesToAStep * steps)
	case c.focusedField() != nil:
		c.moveBy(steps)
	default:
		c.moveBy(linesToAStep * steps)
	}
}

func (c *Console) moveBy(rows int) {
	for range max(rows, -rows) {
		c.Press(draw.If(rows > 0, "down", "up"))
	}
}

func (c *Console) clickTab(x int) {
	labels := c.tabLabels(c.drawn[tabRow].Width())
	for i, tab := range c.tabs() {
		if x < labels[:2*i+2].Width() { // each has a digit and a title
			c.focus(tab)
			return
		}
	}
}

// rowAt returns the column at which the row under the pointer begins.
func (c *Console) rowAt(x, y int) (column int, found bool) {
	if y < 0 || y >= len(c.drawn) {
		return 0, false
	}
	column, _ = rowMark(c.drawn[y], x)
	return column, column >= 0
}

// rowMark finds the last start of a row that is not right of x. The column is -1 if there is none.
func rowMark(line draw.Line, x int) (column int, ink draw.Ink) {
	column = -1
	for i, at := 0, 0; i < len(line) && at <= x; i, at = i+1, at+line[i:i+1].Width() {
		if line[i].Ink() == draw.Row || line[i].Ink() == draw.ChosenRow {
			column, ink = at, line[i].Ink()
		}
	}
	return column, ink
}

func (c *Console) mouseBinding() input.Binding {
	const on, off = "The mouse is on: it chooses and scrolls.", "The mouse is off: you can select and copy text. Press m to turn it on."
	return input.Bind("m", draw.If(c.mouse, "mouse off, to copy text", "mouse on"), func() {
		c.mouse = !c.mouse
		c.scene.Do.SetMouse(c.mouse)
		c.scene.Say(draw.Faint, draw.If(c.mouse, on, off))
	}).InHelpOnly()
}
