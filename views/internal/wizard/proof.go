package wizard

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/lab/bench"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The proofStage compares the real workload before and after, and offers the benchmark.
type proofStage struct {
	*Wizard
	asking bool
	stop   func() // set while the benchmark runs
	share  float64
	doing  string
	report func(width int) []string
	err    error
	text   list.Scroller
}

func (*proofStage) Title() string       { return "Proof" }
func (*proofStage) Field() *input.Field { return nil }

func (w *Wizard) benchBinding(does string) input.Binding {
	return input.Bind("b", does, func() { w.stage = &proofStage{Wizard: w, asking: true} }).OnlyIf(w.Do.Bench != nil)
}

func (p *proofStage) Bindings() []input.Binding {
	switch {
	case p.stop != nil:
		return []input.Binding{input.Bind("esc", "stop", p.stop)}
	case p.asking:
		return []input.Binding{input.Bind("y", "yes, run it", p.run), input.Bind("esc", "back", func() { p.asking = false })}
	}
	leave := input.Bind("esc", "back", func() {
		p.stage = nil
		p.Enter()
	})
	return []input.Binding{leave, p.text.ScrollKeys(), p.benchBinding("benchmark"), p.SampleBinding()}
}

func (p *proofStage) run() {
	p.asking = false
	p.stop = p.Do.Bench(
		func(share float64, doing string) { p.share, p.doing = share, doing },
		func(report func(int) []string, err error) { p.report, p.err, p.stop = report, err, nil })
}

func (p *proofStage) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	var content draw.Block
	switch {
	case p.asking:
		content = append(draw.Plain.Wrap(bench.Notice, innerWidth), nil, draw.Line{draw.Warn.Text("Press y to run it.")})
	case p.stop != nil:
		content = draw.Block{
			append(draw.Gauge(p.share, innerWidth-5, draw.Blue), draw.Strong.Text(units.Percent(p.share)).Right(5)), {draw.Faint.Text(p.doing)},
		}
	case p.err != nil:
		content = scene.Failure(p.err, innerWidth)
	case p.report != nil:
		for _, line := range p.report(innerWidth) {
			content = append(content, draw.Line{draw.Plain.Text(line)})
		}
	case p.Do.Bench != nil:
		content = draw.Faint.Wrap("Press b to run the same work on disk and in RAM, in a throwaway cluster.", innerWidth)
	}
	return p.text.Box("What does the RAM disk gain?", slices.Concat(content, draw.Block{nil}, p.beforeAndAfter(innerWidth)), width, height)
}

func (p *proofStage) beforeAndAfter(width int) draw.Block {
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "YOUR WORKLOAD", Width: 32}, {Title: "ON DISK", Width: 12, Right: true}, {Title: "IN RAM", Width: 12, Right: true},
		{Title: "CHANGE", Width: 8, Right: true},
	}}
	proof, block := p.Do.Proof(), draw.Block{table.Heading()}
	for _, row := range proof.Rows {
		block = append(block,
			table.Row(draw.Plain.Text(row.Name), draw.Plain.Text(row.OnDisk), draw.Plain.Text(row.InRAM), draw.Strong.Text(row.Change)))
	}
	block = append(append(block, p.samplingNote(width)...), nil)
	for _, note := range append(proof.Notes, "A RAM disk cures neither catalog bloat nor LockManager waits.") {
		block = append(block, draw.Faint.Wrap(note, width)...)
	}
	return block
}
