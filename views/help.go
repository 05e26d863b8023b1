package views

import (
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// help lists the keys of the pane that it was opened from, and explains the figures.
type help struct {
	*scene.Scene
	pane          string
	local, global []input.Binding
	text          list.Scroller
	beneath       scene.Pane // the overlay to go back to, if any
}

func newHelp(s *scene.Scene, over, beneath scene.Pane, global []input.Binding) *help {
	return &help{Scene: s, pane: over.Title(), local: over.Bindings(), global: global, beneath: beneath}
}

func (*help) Title() string { return "Help" }

func (h *help) Bindings() []input.Binding {
	leave := func() { h.Open(h.beneath) }
	return []input.Binding{input.Bind("esc", "back", leave), h.text.ScrollKeys(), input.Bind("?", "close", leave)}
}

var glossary = [][2]string{
	{"cluster", "All the databases of the server together."},
	{"temp files", "Files of temp tables and their indexes."},
	{"spills", "Sorts and hashes too large for work_mem. They stay on disk."},
	{"churn/s", "Relations created (new) and truncated (trunc) each second."},
	{"relation", "A table or an index. Each has files of its own."},
	{"catalogs", "The system tables, such as pg_class, that list every table."},
	{"waits", "The average number of sessions in each wait."},
	{"? and …", "A figure that cannot be read, and one not read yet. Not zero."},
	{"40s ago", "The age of a figure that is read less often. Press r to read it."},
}

func (h *help) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	column := func(heading string, keys []input.Binding) draw.Block {
		block := draw.Strong.Block(heading)
		for _, b := range keys {
			if b.Enabled() && !b.NotInHelp {
				block = append(block, draw.Line{draw.Accent.Text(b.Help().Key).Left(10), draw.Plain.Text(b.Help().Desc)})
			}
		}
		return block
	}
	left, right := column("Everywhere", h.global), column(h.pane, h.local)
	if len(right) == 1 {
		right = nil // only a heading
	}
	rows, half := max(len(left), len(right)), min(innerWidth/2+2, 44)
	content := append(draw.Beside(left.Fit(half, rows), right.Fit(innerWidth-half, rows)), nil)
	for _, entry := range glossary {
		content = append(content, draw.Labelled(entry[0], entry[1], innerWidth)...)
	}
	return h.text.Box(h.Title(), content, width, height)
}
