package views

import (
	"github.com/pgtempest/pgtempest/views/internal/list"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// A picker switches to another of the choices.
type picker struct {
	*scene.Scene
	*list.List[int, int]
}

func (p *picker) Title() string { return "Watch another " + p.offers() }

func (p *picker) offers() string {
	if p.Do.Replay != nil {
		return "recording"
	}
	return draw.If(p.CoversCluster, "server", "database")
}

func (p *picker) Bindings() []input.Binding {
	return []input.Binding{p.MoveKeys("choose"), input.Bind("enter", "watch it", p.WithChosen(p.Do.Switch)), p.BackBinding()}
}

func (p *picker) Render(width, height int) draw.Block {
	view := p.Draw(nil, draw.InnerWidth(width), draw.InnerHeight(height), func(i int) draw.Line {
		return draw.Line{draw.Plain.Text(" " + p.Do.Choices[i])}
	})
	return draw.Box(p.Title(), p.Note(), view.Lines, width, height)
}

// A prompt asks for one value, and stays open until submit accepts it.
type prompt struct {
	*scene.Scene
	heading, question string
	submit            func(string) error
	answer            *input.Field
	problem           error
}

func ask(s *scene.Scene, heading, question string, submit func(string) error) {
	s.Open(&prompt{Scene: s, heading: heading, question: question, submit: submit, answer: input.NewField("")})
}

func (p *prompt) Title() string       { return p.heading }
func (p *prompt) Field() *input.Field { return p.answer }

func (p *prompt) Bindings() []input.Binding {
	return []input.Binding{input.Bind("enter", "go on", func() {
		p.Close()
		p.problem = p.submit(p.answer.Value())
		if p.problem != nil {
			p.Open(p)
		}
	}), input.Bind("esc", "back", p.Close)}
}

func (p *prompt) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	content := append(draw.Plain.Wrap(p.question, innerWidth), nil,
		append(draw.Line{draw.Accent.Text("▸ ")}, p.answer.Render(innerWidth-2)...), nil)
	if p.problem != nil {
		content = append(content, draw.Bad.Wrap(p.problem.Error(), innerWidth)...)
	}
	return draw.Box(p.Title(), nil, content, width, height)
}

// A message stays until the operator has read it.
type message struct {
	*scene.Scene
	heading, text string
}

func (m *message) Title() string { return m.heading }

func (m *message) Bindings() []input.Binding {
	return []input.Binding{
		m.BackBinding(), input.Bind("enter", "back", m.Close).InHelpOnly(), m.CopyBinding("y", "copy", func() string { return m.text }),
	}
}

func (m *message) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	return draw.Box(m.heading, nil, draw.Plain.Wrap(m.text, innerWidth), width, height)
}
