package views

import (
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A picker switches to another of the choices.
type picker struct {
	*scene
	*List[int, int]
}

func (p *picker) title() string { return "Watch another " + p.offers() }

func (p *picker) offers() string {
	if p.do.Replay != nil {
		return "recording"
	}
	return either(p.coversCluster, "server", "database")
}

func (p *picker) bindings() []binding {
	return []binding{p.MoveKeys("choose"), bind("enter", "watch it", p.WithChosen(p.do.Switch)), p.backBinding()}
}

func (p *picker) render(width, height int) draw.Block {
	view := p.Draw(nil, draw.InnerWidth(width), draw.InnerHeight(height), func(i int) draw.Line {
		return draw.Line{draw.Plain.Text(" " + p.do.Choices[i])}
	})
	return draw.Box(p.title(), p.note(), view.Lines, width, height)
}

// A prompt asks for one value, and stays open until submit accepts it.
type prompt struct {
	*scene
	heading, question string
	submit            func(string) error
	answer            *field
	problem           error
}

func ask(s *scene, heading, question string, submit func(string) error) {
	s.open(&prompt{scene: s, heading: heading, question: question, submit: submit, answer: newField("")})
}

func (p *prompt) title() string { return p.heading }
func (p *prompt) field() *field { return p.answer }

func (p *prompt) bindings() []binding {
	return []binding{bind("enter", "go on", func() {
		p.close()
		p.problem = p.submit(p.answer.Value())
		if p.problem != nil {
			p.open(p)
		}
	}), bind("esc", "back", p.close)}
}

func (p *prompt) render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	content := append(draw.Plain.Wrap(p.question, innerWidth), nil, append(draw.Line{draw.Accent.Text("▸ ")}, p.answer.render(innerWidth-2)...), nil)
	if p.problem != nil {
		content = append(content, draw.Bad.Wrap(p.problem.Error(), innerWidth)...)
	}
	return draw.Box(p.title(), nil, content, width, height)
}

// A message stays until the operator has read it.
type message struct {
	*scene
	heading, text string
}

func (m *message) title() string { return m.heading }

func (m *message) bindings() []binding {
	return []binding{m.backBinding(), bind("enter", "back", m.close).inHelpOnly(), m.copyBinding("y", "copy", func() string { return m.text })}
}

func (m *message) render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	return draw.Box(m.heading, nil, draw.Plain.Wrap(m.text, innerWidth), width, height)
}
