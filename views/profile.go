package views

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The profilePane shows where the server's CPU goes.
type profilePane struct {
	*scene.Scene
	list list.Scroller
}

func (p *profilePane) offered() bool { return p.Do.Profile != nil }
func (*profilePane) Title() string   { return "Profile" }
func (p *profilePane) Enter()        { p.SampleUnlessRecent(p.Profiler.Latest) }
func (p *profilePane) Bindings() []input.Binding {
	return []input.Binding{p.SampleBinding(), p.list.ScrollKeys()}
}

func (p *profilePane) Render(width, height int) draw.Block {
	const title = "Where the server's CPU goes"
	innerWidth := draw.InnerWidth(width)
	taken := p.Profiler.Latest
	if taken == nil {
		return draw.Box(title, nil, draw.Faint.Block(scene.SamplingNow), width, height)
	}
	note := draw.Line{draw.Faint.Text(units.Duration(p.Now().Sub(taken.At)) + " ago")}
	if p.Profiler.Running {
		note = draw.Line{draw.Warn.Text("sampling…")}
	}
	switch {
	case taken.Err != nil:
		return draw.Box(title, note, scene.Failure(taken.Err, innerWidth), width, height)
	case taken.WhyUnknown != "":
		why := draw.Warn.Wrap("The shares are unknown: "+taken.WhyUnknown+".", innerWidth)
		return draw.Box(title, note, slices.Concat(draw.Plain.Wrap(profile.Summary(taken.Profile), innerWidth), draw.Block{nil}, why),
			width, height)
	}

	const frame, shortestLists = 2, 6
	causes := p.causeBars(taken.Profile, innerWidth, height-frame-shortestLists)
	top, left := min(len(causes)+frame, height), width/2
	if width < 120 {
		left = 28 // too narrow for the remarks
	}
	rows := draw.InnerHeight(height - top)
	statements := profileRows(profile.Statements(taken.Profile), left-4, 14)
	functions := profileRows(profile.Functions(taken.Profile), width-left-4, 40)
	p.list.Window(make(draw.Block, max(len(statements), len(functions))), rows)
	return slices.Concat(draw.Box(title, note, causes, width, top), draw.Beside(
		draw.Box("By kind of statement", nil, p.list.Follow(statements, rows), left, height-top),
		draw.Box("Hottest functions", p.list.Note(), p.list.Follow(functions, rows), width-left, height-top)))
}

// causeBars puts each cure beside its share, or else beneath it for as many as there is room.
func (p *profilePane) causeBars(taken cpuprofile.Profile, width, height int) draw.Block {
	const nameWidth, shareWidth, cureWidth = 19, 6, 76
	barWidth := width - nameWidth - shareWidth - 1
	beside := barWidth-cureWidth >= 10
	if beside {
		barWidth -= cureWidth
	}
	causes := profile.Causes(taken)
	block, room := draw.Faint.Block(profile.Summary(taken)), height-1-len(causes)
	for i, cause := range causes {
		if cause.Remark != "" {
			cause.Remark = p.WithKeys(taken.Shares.Ranked()[i].Cure(), "")
		}
		ink := draw.Amber
		if i == len(causes)-1 {
			ink = draw.Green
		}
		line := draw.Line{
			draw.Strong.Text(cause.Name).Left(nameWidth), draw.Plain.Text(profile.Percent(cause.Share)).Right(shareWidth),
			draw.Gap(1), draw.Bar(cause.Share, barWidth, ink).Left(barWidth),
		}
		switch cure := (draw.Line{draw.Gap(2), draw.Faint.Text(cause.Remark)}); {
		case beside:
			block = append(block, append(line, cure...))
		case cause.Remark != "" && room > 0:
			block, room = append(block, line, cure), room-1
		default:
			block = append(block, line)
		}
	}
	return block
}

func profileRows(rows []profile.Row, width, nameWidth int) (block draw.Block) {
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Width: 6, Right: true}, {Width: min(nameWidth, max(width-8, 1))}, {From: nameWidth + 24},
	}}
	for _, row := range rows {
		block = append(block, table.Row(draw.Plain.Text(profile.Percent(row.Share)), draw.Plain.Text(row.Name), draw.Faint.Text(row.Remark)))
	}
	return block
}
