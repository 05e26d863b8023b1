package views

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

var (
	onLWLock    = waitClass("LWLock", draw.Red)
	onIO        = waitClass("IO", draw.Blue)
	waitClasses = []scene.Layer{
		waitClass(pgstat.OnCPU, draw.Green), onLWLock, onIO, waitClass("Lock", draw.Amber), waitClass("other", draw.Violet),
	}
	waitsPlot = scene.NewPlot(units.Figure, waitClasses...)
)

func className(wait pgstat.Wait) string {
	switch wait.Type {
	case pgstat.OnCPU, "LWLock", "IO", "Lock":
		return wait.Type
	}
	return "other"
}

func waitClass(name string, ink draw.Ink) scene.Layer {
	return scene.SeriesFrom(figures.Waits, func(s *pgstat.Snapshot) (sessions float64) {
		for _, wait := range s.Waits.Value.Latest {
			if className(wait) == name {
				sessions += wait.Sessions
			}
		}
		return sessions
	}).As(name, ink)
}

func classOf(wait pgstat.Wait) scene.Layer {
	return waitClasses[slices.IndexFunc(waitClasses, func(c scene.Layer) bool { return c.Name == className(wait) })]
}

// sessionCount writes an average number of sessions, and never rounds it down to zero.
func sessionCount(sessions float64) draw.Span {
	if sessions < 0.05 {
		return draw.Plain.Text("<0.1")
	}
	return draw.Plain.Text(strconv.FormatFloat(sessions, 'f', 1, 64))
}

func waitBars(waits []pgstat.Wait, width int) draw.Block {
	if len(waits) == 0 {
		return draw.Faint.Block("Every session was idle.")
	}
	nameWidth := min(max(width/2, 20), 32)
	ceiling := draw.Ceiling(draw.Layer{Values: []float64{waits[0].Sessions}})
	var bars draw.Block
	for _, wait := range waits {
		bars = append(bars, draw.Line{
			draw.Plain.Text(wait.String()).Left(nameWidth), draw.Gap(1),
			draw.Bar(wait.Sessions/ceiling, width-nameWidth-7, classOf(wait).Ink), sessionCount(wait.Sessions).Right(6),
		})
	}
	return bars
}

type waitsPane struct {
	*scene.Scene
	list     list.Scroller
	blockers blockerList
}

func (*waitsPane) Title() string { return "Waits" }

func (p *waitsPane) Bindings() []input.Binding {
	if rows, _ := p.blockers.Rows(); len(rows) > 0 {
		return p.blockers.Bindings()
	}
	return []input.Binding{p.list.ScrollKeys()}
}

// topBox shows the blockers while there are any, in place of the chart.
func (p *waitsPane) topBox(width, height int) draw.Block {
	view := p.blockers.Draw(nil, draw.InnerWidth(width), draw.InnerHeight(height), p.blockers.row)
	if view.Rows > 0 {
		return draw.Box("Who blocks whom", p.blockers.Note(), view.Lines, width, height)
	}
	return scene.Panel(p.Scene, "Busy sessions, cluster", p.Snapshot.Waits, width, height, func(_ pgstat.Waits, width, height int) draw.Block {
		return p.Plot(waitsPlot, width, height)
	})
}

func (p *waitsPane) Render(width, height int) draw.Block {
	top, left := height*11/20, width*9/20
	return slices.Concat(
		p.topBox(width, top),
		draw.Beside(
			scene.Panel(p.Scene, "Last minute", p.Snapshot.Waits, left, height-top, func(waits pgstat.Waits, width, height int) draw.Block {
				return p.list.Follow(waitBars(waits.Average, width), height)
			}),
			scene.Panel(p.Scene, "Which statements wait on what", p.Snapshot.ServerTime, width-left, height-top, p.work),
		),
	)
}

func (p *waitsPane) work(all pgstat.ServerTime, width, height int) draw.Block {
	if !p.Snapshot.Waits.Known() {
		return scene.WhyUnknown(p.Snapshot.Waits, width)
	}
	const roomForClient = 62
	type row struct {
		kind, client string
		wait         pgstat.Wait
	}
	parts := pgstat.SumBy(all, func(w *pgstat.Work) row {
		client := draw.If(width >= roomForClient, cmp.Or(w.Application, w.Role), "")
		return row{draw.If(w.Idle, "idle", w.Kind), client, pgstat.Wait{Type: w.Type, Event: w.Event}}
	})
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "AVG", Width: 5, Right: true},
		{Title: "STATEMENT", Width: 12},
		{Title: "CLIENT", Width: 18, From: roomForClient},
		{Title: "WAIT"},
	}}
	var rows draw.Block
	for _, part := range parts {
		r := part.Key
		wait := classOf(r.wait).Ink.Text(r.wait.String())
		rows = append(rows, table.Row(sessionCount(part.Sessions), draw.Plain.Text(r.kind), draw.Plain.Text(r.client), wait))
	}
	return append(draw.Block{table.Heading()}, p.list.Window(rows, height-1)...)
}
