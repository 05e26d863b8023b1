package wizard

import (
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/internal/lab/bench"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/provision/service"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The proofStage shows whether each change paid, and offers the benchmark.
type proofStage struct {
	*Wizard
	asker  scene.Pane // the stage on which the benchmark was asked for, until that is answered
	stop   func()     // set while the benchmark runs
	share  float64
	doing  string
	report func(width int) []string
	err    error
	text   list.Scroller
}

func (*proofStage) Title() string       { return "Proof" }
func (*proofStage) Field() *input.Field { return nil }

func (w *Wizard) benchBinding(does string) input.Binding {
	return input.Bind("b", does, func() { w.stage = &proofStage{Wizard: w, asker: w.stage} }).OnlyIf(w.Do.Bench != nil)
}

func (w *Wizard) proofBinding(key string) input.Binding {
	return input.Bind(key, "proof", func() {
		w.stage = &proofStage{Wizard: w}
		w.Sample()
	})
}

func (p *proofStage) Bindings() []input.Binding {
	switch {
	case p.stop != nil:
		return []input.Binding{input.Bind("esc", "stop", p.stop)}
	case p.asker != nil:
		return []input.Binding{input.Bind("y", "yes, run it", p.run), input.Bind("esc", "back", func() { p.stage = p.asker })}
	}
	leave := input.Bind("esc", "back", func() {
		p.stage = nil
		p.Enter()
	})
	keys := []input.Binding{leave, p.text.ScrollKeys()}
	if worse := lists.Find(p.rows(), func(r proof.Row) bool { return r.WayBack() != "" }); worse != nil {
		keys = append(keys, p.ChangeBinding("u", "take back what is worse", func() { p.Propose(wayBack(*worse)) }))
	}
	return append(keys, p.benchBinding("benchmark"), p.SampleBinding())
}

// rows has the latest first.
func (p *proofStage) rows() (rows []proof.Row) {
	if ledger := p.Do.Proof(); ledger != nil {
		rows = lists.Filter(ledger.Rows(), func(r proof.Row) bool { return p.Snapshot.Watches(r.Database) })
		slices.Reverse(rows)
	}
	return rows
}

// wayBack plans what [proof.Row.WayBack] names.
func wayBack(row proof.Row) scene.Planner {
	return func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
		switch row.Change {
		case proof.RAMDisk:
			return ramdisk.PlanUndoOnly(ctx, target, row.Database)
		case proof.Vacuuming:
			return service.PlanRunning(ctx, target, service.Options{VacuumCatalogs: new(false)})
		}
		return fix.PlanRevertSettings(ctx, target, row.Database, string(row.Change))
	}
}

func (p *proofStage) run() {
	p.asker = nil
	p.stop = p.Do.Bench(
		func(share float64, doing string) { p.share, p.doing = share, doing },
		func(report func(int) []string, err error) { p.report, p.err, p.stop = report, err, nil })
}

func (p *proofStage) Render(width, height int) draw.Block {
	innerWidth := draw.InnerWidth(width)
	var content draw.Block
	switch {
	case p.asker != nil:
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
	if p.asker != nil || p.stop != nil || p.err != nil || p.report != nil {
		return p.text.Box("What does a RAM disk gain?", slices.Concat(content, draw.Block{nil}, p.verdicts(innerWidth)), width, height)
	}
	return p.text.Box("Did the changes pay?", slices.Concat(p.verdicts(innerWidth), content), width, height)
}

func (p *proofStage) verdicts(width int) draw.Block {
	ledger := p.Do.Proof()
	if ledger == nil {
		return draw.Faint.Block("Reading the proof...")
	}
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "DATABASE", Width: 18}, {Title: "CHANGE", Width: 14}, {Title: "VERDICT", Width: 11}, {Title: "CPU FOR THE SAME WORK"},
	}}
	block, rows := draw.Block{table.Heading()}, p.rows()
	if len(rows) == 0 {
		block = append(draw.Plain.Wrap("No change has been made here yet. Each setup and fix gets a row for each database.", width), nil)
	}
	for _, row := range rows {
		style := draw.If(row.Verdict == proof.Gain, draw.Good, draw.If(row.Verdict == proof.Worse, draw.Warn, draw.Strong))
		when := "Made " + row.At.Local().Format("Jan 2 15:04")
		if !row.Undone.IsZero() {
			when += ", undone " + row.Undone.Local().Format("Jan 2 15:04")
		}
		block = append(block, table.Row(draw.Plain.Text(draw.Shorten(row.Database, table.Columns[0].Width)),
			draw.Plain.Text(row.Change.Words()), style.Text(row.Verdict.Words()), style.Text(row.Cost())))
		block = append(block, draw.Faint.Wrap(when+". "+row.Reason, width)...)
		if command := row.WayBack(); command != "" {
			block = append(block, draw.Warn.Wrap("To take it back, press u, or run "+command, width)...)
		}
		block = append(block, nil)
	}
	if share := ledger.FileSystemShare(); share != "" {
		block = append(block, draw.Plain.Wrap(share, width)...)
	}
	return append(block, p.samplingNote(width)...)
}
