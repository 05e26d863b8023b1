package views

import (
	"slices"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func back(s *scene) binding { return bind("esc", "back", s.close) }

// A picker switches to another database or cluster.
type picker struct {
	*scene
	chosen int
	list   scroller
}

func (*picker) title() string { return "Watch another database" }

func (p *picker) bindings() []binding {
	return []binding{
		moves("choose", p.list.page, func(by int) { p.chosen = max(0, min(p.chosen+by, len(p.do.Choices)-1)) }),
		bind("enter", "watch it", func() { p.do.Switch(p.chosen) }),
		back(p.scene),
	}
}

func (p *picker) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	var rows draw.Block
	for i, choice := range p.do.Choices {
		rows = append(rows, pick(draw.Line{draw.Plain.Text(" " + choice)}, i == p.chosen, innerWidth))
	}
	p.list.reveal(p.chosen, innerHeight)
	rows = p.list.window(rows, innerHeight)
	return draw.Box(p.title(), p.list.note(), rows, width, height)
}

// A prompt asks for one value, and stays open until submit accepts it.
type prompt struct {
	*scene
	heading, question string
	submit            func(string) error
	answer            field
	problem           error
}

func (p *prompt) title() string { return p.heading }
func (p *prompt) field() *field { return &p.answer }

func (p *prompt) bindings() []binding {
	return []binding{bind("enter", "go on", func() {
		p.close()
		if p.problem = p.submit(p.answer.String()); p.problem != nil {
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
	pane         string
	local, every []binding
	text         scroller
}

func newHelp(s *scene, over pane, every []binding) *help {
	return &help{scene: s, pane: over.title(), local: over.bindings(), every: every}
}

func (*help) title() string { return "Help" }

func (h *help) bindings() []binding {
	return []binding{back(h.scene), h.text.binding(), bind("?", "close", h.close)}
}

var glossary = [][2]string{
	{"temp files", "Files of temp tables and their indexes, in every database."},
	{"spills", "Sorts and hashes too large for work_mem. They stay on disk."},
	{"churn/s", "Relations created (new) and truncated (trunc) each second."},
	{"waits", "The average number of sessions in each wait."},
	{"? and …", "Cannot be read; not read yet. Neither means zero."},
	{"40s ago", "A costly figure is read less often, never more heavily."},
}

func (h *help) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	column := func(heading string, keys []binding) draw.Block {
		block := draw.Block{{draw.Strong.Text(heading)}}
		for _, b := range keys {
			block = append(block, draw.Line{draw.Accent.Text(b.label).Left(10), draw.Plain.Text(b.does)})
		}
		return block
	}
	left, right := column("Everywhere", h.every), column(h.pane, h.local)
	if len(h.local) == 0 {
		right = nil
	}
	rows, half := max(len(left), len(right)), min(innerWidth/2+2, 44)
	content := append(draw.Beside(left.Fit(half, rows), right.Fit(innerWidth-half, rows)), nil)
	for _, entry := range glossary {
		content = slices.Concat(content, labelled(entry[0], entry[1], innerWidth))
	}
	content = h.text.window(content, innerHeight)
	return draw.Box(h.title(), h.text.note(), content, width, height)
}
