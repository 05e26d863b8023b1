package views

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// waitClasses are named by wait type, except the last, which takes the rest.
var waitClasses = []plotLayer{
	{pgstat.OnCPU, draw.Green, onCPU}, {"LWLock", draw.Red, onLWLock}, {"IO", draw.Blue, onIO},
	{"Lock", draw.Amber, onLock}, {"other", draw.Violet, onOther},
}

var waitsPlot = plot{layers: waitClasses, format: units.Figure}

func classOf(wait pgstat.Wait) plotLayer {
	if i := slices.IndexFunc(waitClasses, func(c plotLayer) bool { return c.name == wait.Type }); i >= 0 {
		return waitClasses[i]
	}
	return waitClasses[len(waitClasses)-1]
}

// sessionCount never rounds something down to nothing.
func sessionCount(sessions float64) draw.Span {
	if sessions < 0.05 {
		return draw.Plain.Text("<0.1")
	}
	return draw.Plain.Text(strconv.FormatFloat(sessions, 'f', 1, 64))
}

func waitBars(waits []pgstat.Wait, width int) draw.Block {
	if len(waits) == 0 {
		return draw.Block{{draw.Faint.Text("Every session was idle.")}}
	}
	nameWidth := min(max(width/2, 20), 32)
	ceiling := draw.Ceiling(draw.Layer{Values: []float64{waits[0].Sessions}})
	var bars draw.Block
	for _, wait := range waits {
		bars = append(bars, draw.Line{
			draw.Plain.Text(wait.String()).Left(nameWidth), draw.Gap(1),
			draw.Bar(wait.Sessions/ceiling, width-nameWidth-7, classOf(wait).ink), sessionCount(wait.Sessions).Right(6),
		})
	}
	return bars
}

type waitsPane struct {
	*scene
	list scroller
}

func (*waitsPane) title() string         { return "Waits" }
func (p *waitsPane) bindings() []binding { return []binding{p.list.binding()} }

func (p *waitsPane) render(width, height int) draw.Block {
	top, left := height*9/20, width*9/20
	return slices.Concat(
		panel(p.scene, "Busy sessions", p.Snapshot.Waits, width, top, func(_ pgstat.Waits, width, height int) draw.Block {
			return p.plot(waitsPlot, width, height)
		}),
		draw.Beside(
			panel(p.scene, "Last minute", p.Snapshot.Waits, left, height-top, func(waits pgstat.Waits, width, height int) draw.Block {
				return p.list.follow(waitBars(waits.Average, width), height)
			}),
			panel(p.scene, "Which statements wait on what", p.Snapshot.Activity, width-left, height-top, p.activity),
		),
	)
}

func (p *waitsPane) activity(activity []pgstat.Activity, width, height int) draw.Block {
	if !p.Snapshot.Waits.Known() {
		return absence(p.Snapshot.Waits, width)
	}
	const roomForApplication = 62
	if width < roomForApplication {
		activity = mergeApplications(activity)
	}
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "AVG", Width: 5, Right: true},
		{Title: "STATEMENT", Width: 12},
		{Title: "APPLICATION", Width: 18, From: roomForApplication},
		{Title: "WAIT"},
	}}
	var rows draw.Block
	for _, a := range activity {
		rows = append(rows, table.Row(sessionCount(a.Sessions), draw.Plain.Text(a.Kind), draw.Plain.Text(a.Application), classOf(a.Wait).ink.Text(a.String())))
	}
	return append(draw.Block{table.Heading()}, p.list.window(rows, height-1)...)
}

func mergeApplications(activity []pgstat.Activity) []pgstat.Activity {
	var merged []pgstat.Activity
	for _, a := range activity {
		if i := slices.IndexFunc(merged, func(m pgstat.Activity) bool { return m.Kind == a.Kind && m.Type == a.Type && m.Event == a.Event }); i >= 0 {
			merged[i].Sessions += a.Sessions
		} else {
			merged = append(merged, a)
		}
	}
	slices.SortStableFunc(merged, func(a, b pgstat.Activity) int { return cmp.Compare(b.Sessions, a.Sessions) })
	return merged
}
