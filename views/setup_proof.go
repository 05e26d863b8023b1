package views

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/lab/bench"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// The proofStage compares the real workload before and after, and offers the benchmark.
type proofStage struct {
	*setupPane
	asking bool
	stop   func() // set while the benchmark runs
	share  float64
	doing  string
	report func(width int) []string
	err    error
	text   scroller
}

func (*proofStage) title() string { return "Proof" }
func (*proofStage) field() *field { return nil }

func (w *setupPane) benchBinding(does string) binding {
	return bind("b", does, func() { w.stage = &proofStage{setupPane: w, asking: true} }).onlyIf(w.do.Bench != nil)
}

func (p *proofStage) bindings() []binding {
	switch {
	case p.stop != nil:
		return []binding{bind("esc", "stop", p.stop)}
	case p.asking:
		return []binding{bind("y", "yes, run it", p.run), bind("esc", "back", func() { p.asking = false })}
	}
	leave := bind("esc", "back", func() {
		p.stage = nil
		p.enter()
	})
	return []binding{leave, p.text.ScrollKeys(), p.benchBinding("benchmark"), p.sampleBinding()}
}

func (p *proofStage) run() {
	p.asking = false
	p.stop = p.do.Bench(
		func(share float64, doing string) { p.share, p.doing = share, doing },
		func(report func(int) []string, err error) { p.report, p.err, p.stop = report, err, nil })
}

func (p *proofStage) render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	var content draw.Block
	switch {
	case p.asking:
		content = append(draw.Plain.Wrap(bench.Notice, innerWidth), nil, draw.Line{draw.Warn.Text("Press y to run it.")})
	case p.stop != nil:
		content = draw.Block{append(draw.Gauge(p.share, innerWidth-5, draw.Blue), draw.Strong.Text(units.Percent(p.share)).Right(5)), {draw.Faint.Text(p.doing)}}
	case p.err != nil:
		content = failure(p.err, innerWidth)
	case p.report != nil:
		for _, line := range p.report(innerWidth) {
			content = append(content, draw.Line{draw.Plain.Text(line)})
		}
	case p.do.Bench != nil:
		content = draw.Faint.Wrap("Press b to run the same work on disk and in RAM, in a throwaway cluster.", innerWidth)
	}
	return p.text.Box("What does the RAM disk gain?", slices.Concat(content, draw.Block{nil}, p.beforeAndAfter(innerWidth)), width, height)
}

func (p *proofStage) beforeAndAfter(width int) draw.Block {
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "YOUR WORKLOAD", Width: 32}, {Title: "ON DISK", Width: 12, Right: true}, {Title: "IN RAM", Width: 12, Right: true}, {Title: "CHANGE", Width: 8, Right: true},
	}}
	proof, block := p.do.Proof(), draw.Block{table.Heading()}
	for _, row := range proof.Rows {
		block = append(block, table.Row(draw.Plain.Text(row.Name), draw.Plain.Text(row.OnDisk), draw.Plain.Text(row.InRAM), draw.Strong.Text(row.Change)))
	}
	block = append(append(block, p.samplingNote(width)...), nil)
	for _, note := range append(proof.Notes, "A RAM disk cures neither catalog bloat nor LockManager waits.") {
		block = append(block, draw.Faint.Wrap(note, width)...)
	}
	return block
}
