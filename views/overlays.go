package views

import (
	"slices"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func back(s *scene) binding { return bind("esc", "back", s.close) }

// A picker switches to another of the choices.
type picker struct {
	*scene
	chosen int
	list   scroller
}

func (p *picker) title() string { return "Watch another " + p.offers() }

func (p *picker) offers() string {
	if p.do.Replay != nil {
		return "recording"
	}
	return either(p.coversCluster, "server", "database")
}

func (p *picker) bindings() []binding {
	return []binding{
		moves("choose", p.list.page, func(by int) { p.chosen = within(p.chosen+by, len(p.do.Choices)) }),
		bind("enter", "watch it", func() { p.do.Switch(p.chosen) }),
		back(p.scene),
	}
}

func (p *picker) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	var rows draw.Block
	for i, end := p.list.around(p.chosen, len(p.do.Choices), innerHeight); i < end; i++ {
		rows = append(rows, listRow(draw.Line{draw.Plain.Text(" " + p.do.Choices[i])}, i == p.chosen, innerWidth))
	}
	return draw.Box(p.title(), p.list.note(), rows, width, height)
}

// A prompt asks for one value, and stays open until submit accepts it.
type prompt struct {
	*scene
	heading, question string
	submit            func(string) error
	answer            *field
	problem           error
}

func (s *scene) ask(heading, question string, submit func(string) error) {
	s.open(&prompt{scene: s, heading: heading, question: question, submit: submit, answer: newField("")})
}

func (p *prompt) title() string { return p.heading }
func (p *prompt) field() *field { return p.answer }

func (p *prompt) bindings() []binding {
	return []binding{bind("enter", "go on", func() {
		p.close()
		if p.problem = p.submit(p.answer.Value()); p.problem != nil {
			p.open(p)
		}
	}), bind("esc", "back", p.close)}
}

func (p *prompt) render(width, height int) draw.Block {
	innerWidth, _ := draw.Inside(width, height)
	content := append(draw.Plain.Wrap(p.question, innerWidth), nil, append(draw.Line{draw.Accent.Text("▸ ")}, p.answer.render(innerWidth-2)...), nil)
	if p.problem != nil {
		content = append(content, draw.Bad.Wrap(p.problem.Error(), innerWidth)...)
	}
	return draw.Box(p.title(), nil, content, width, height)
}

// help lists the keys of the pane that it was opened from, and explains the figures.
type help struct {
	*scene
	pane          string
	local, global []binding
	text          scroller
	beneath       pane // the overlay to go back to, if any
}

func newHelp(s *scene, over, beneath pane, global []binding) *help {
	return &help{scene: s, pane: over.title(), local: over.bindings(), global: global, beneath: beneath}
}

func (*help) title() string { return "Help" }

func (h *help) bindings() []binding {
	leave := func() { h.open(h.beneath) }
	return []binding{bind("esc", "back", leave), h.text.binding(), bind("?", "close", leave)}
}

var glossary = [][2]string{
	{"cluster", "All the databases of the server together."},
	{"temp files", "Files of temp tables and their indexes."},
	{"spills", "Sorts and hashes too large for work_mem. They stay on disk."},
	{"churn/s", "Relations created (new) and truncated (trunc) each second."},
	{"relation", "A table or an index. Each has files of its own."},
	{"catalogs", "The system tables, such as pg_class, that list every table."},
	{"waits", "The average number of sessions in each wait."},
	{"? and …", "Cannot be read; not read yet. Neither means zero."},
	{"40s ago", "The age of a figure that is costly, and so read less often."},
}

func (h *help) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	column := func(heading string, keys []binding) draw.Block {
		block := draw.Block{{draw.Strong.Text(heading)}}
		for _, b := range keys {
			if b.Enabled() && !b.notInHelp {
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
		content = slices.Concat(content, labelled(entry[0], entry[1], innerWidth))
	}
	content = h.text.window(content, innerHeight)
	return draw.Box(h.title(), h.text.note(), content, width, height)
}
