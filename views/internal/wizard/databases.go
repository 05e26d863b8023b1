package wizard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// A tickList is the part of the Choose stage in which the operator picks databases.
type tickList struct {
	choose *chooseStage
	*list.List[string, string]
	names []string
}

// newTickList puts first the proposed database, then those in RAM, and then the others, the worst first.
func newTickList(c *chooseStage) *tickList {
	l := &tickList{choose: c}
	l.List = list.New(l.source, func(name string) string { return name })
	ranked := []string{c.surveyed()}
	ranked = append(ranked, c.survey.InRAM...)
	for _, d := range c.Snapshot.Databases.Value {
		if slices.Contains(c.survey.Databases, d.Name) {
			ranked = append(ranked, d.Name)
		}
	}
	for _, name := range append(ranked, c.survey.Databases...) {
		if !slices.Contains(l.names, name) {
			l.names = append(l.names, name)
		}
	}
	return l
}

func (l *tickList) Title() string { return l.choose.Title() }

func (l *tickList) source() []string {
	return slices.DeleteFunc(slices.Clone(l.names), func(name string) bool { return !l.Matches(name) })
}

func (l *tickList) Bindings() []input.Binding {
	c := l.choose
	done := func() { c.stage = c }
	keys := []input.Binding{input.Bind("enter", "done", done), input.Bind("esc", "done", done).InHelpOnly()}
	rows, chosen := l.Rows()
	if len(rows) == 0 {
		return l.WithFilterKeys(keys...)
	}
	name := rows[chosen]
	takeOut := func() {
		c.review(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
			return ramdisk.PlanUndoOnly(ctx, target, name)
		}, l, nil)
	}
	return l.WithFilterKeys(append(keys,
		input.Bind(" ", "tick", func() { c.tick(name) }),
		input.Bind("a", "all", func() { c.tick(slices.DeleteFunc(rows, c.inRAM)...) }),
		input.Bind("u", "take out", takeOut).OnlyIf(c.inRAM(name)),
		l.MoveKeys("choose").InHelpOnly(),
	)...)
}

func (l *tickList) Render(width, height int) draw.Block {
	c := l.choose
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	const wide = 100
	rest := draw.If(innerWidth > wide, 72, 52)
	table := draw.Table{Width: innerWidth - 1, Columns: []draw.Column{
		{Width: 3}, {Title: "DATABASE", Width: min(max(innerWidth-rest, 8), 63)},
		{Title: "TEMP FILES", Width: 10, Right: true, From: wide}, {Title: "SIZE", Width: 8, Right: true, From: wide},
		{Title: "CHURN/S", Width: 7, Right: true},
		{Title: "WORTH IT?", Width: 17}, {Title: "RAM DISK"},
	}}
	view := l.Draw(table.Heading(), innerWidth, innerHeight, func(name string) draw.Line {
		d := c.Snapshot.Database(name)
		return table.Row(
			draw.If(slices.Contains(c.ticked, name), draw.Accent.Text("[x]"), draw.Faint.Text("[ ]")),
			draw.Plain.Text(draw.Shorten(name, table.Columns[1].Width)),
			scene.Files(d.TempFiles), scene.Bytes(d.TempBytes),
			scene.Figure(d.Churn, scene.Whole(d.Churn.Value.PerSecond())), l.worthIt(name), l.ramDisk(name))
	})
	content := view.Lines
	if view.Rows == 0 {
		content = append(content, draw.Line{draw.Faint.Text(" no database matches")})
	}
	title := "Which databases? " + units.Count(int64(len(c.ticked))) + " of " + units.Count(int64(len(l.names))) + " ticked"
	return draw.Box(title, l.Note(), content, width, height)
}

func (l *tickList) worthIt(name string) draw.Span {
	gain, known := l.choose.Snapshot.RAMDiskGain(name)
	switch {
	case l.choose.inRAM(name):
		return draw.Faint.Text("-")
	case !known:
		return draw.Faint.Text(draw.If(l.choose.Snapshot.ServerTime.Known(), "no work seen", "?"))
	case gain.Worthwhile():
		return draw.Good.Text("yes, saves " + percents(gain))
	}
	return draw.Plain.Text("no, saves " + percents(gain))
}

func percents(g pgstat.Gain) string { return fmt.Sprintf("%.0f-%.0f%%", 100*g.Low, 100*g.High) }

// worth says whether a RAM disk pays for the ticked databases that have none yet. It is empty if there is no such database.
func (c *chooseStage) worth() string {
	var yes, no, unseen, sentences []string
	for _, name := range slices.DeleteFunc(slices.Clone(c.ticked), c.inRAM) {
		switch gain, known := c.Snapshot.RAMDiskGain(name); {
		case !known:
			unseen = append(unseen, name)
		case gain.Worthwhile():
			yes = append(yes, name+" ("+percents(gain)+" of its time saved)")
		default:
			no = append(no, name+" ("+percents(gain)+" of its time saved)")
		}
	}
	for i, names := range [][]string{no, yes, unseen} {
		if len(names) > 0 {
			sentences = append(sentences, []string{"Not worth it: ", "Worth it: ", "Too little work to judge: "}[i]+someOf(names)+". ")
		}
	}
	return strings.Join(sentences, "")
}

// ramDisk says what a database has, or will get.
func (l *tickList) ramDisk(name string) draw.Span {
	c := l.choose
	switch {
	case c.inRAM(name):
		for _, disk := range c.Snapshot.RAMDisks.Value {
			if disk.Database == name {
				return draw.Good.Text("in RAM, " + units.Bytes(disk.SizeBytes))
			}
		}
		return draw.Good.Text("in RAM")
	case slices.Contains(c.ticked, name):
		return draw.Accent.Text("will get one")
	}
	return draw.Faint.Text("none")
}
