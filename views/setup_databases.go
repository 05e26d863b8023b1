package views

import (
	"context"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A tickList is the part of the Choose stage in which the operator picks databases.
type tickList struct {
	choose *chooseStage
	*List[string, string]
	names []string
}

// newTickList puts first the proposed database, then those in RAM, and then the others, the worst first.
func newTickList(c *chooseStage) *tickList {
	l := &tickList{choose: c}
	l.List = newList(l.source, func(name string) string { return name })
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

func (l *tickList) title() string { return l.choose.title() }

func (l *tickList) source() []string {
	return slices.DeleteFunc(slices.Clone(l.names), func(name string) bool { return !l.matches(name) })
}

func (l *tickList) bindings() []binding {
	c := l.choose
	done := func() { c.stage = c }
	keys := []binding{bind("enter", "done", done), bind("esc", "done", done).inHelpOnly()}
	rows, chosen := l.Rows()
	if len(rows) == 0 {
		return l.withFilterKeys(keys...)
	}
	name := rows[chosen]
	takeOut := func() {
		c.review(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
			return target.PlanUndoOnly(ctx, name)
		}, l, nil)
	}
	return l.withFilterKeys(append(keys,
		bind(" ", "tick", func() { c.tick(name) }),
		bind("a", "all", func() { c.tick(slices.DeleteFunc(rows, c.inRAM)...) }),
		bind("u", "take out", takeOut).onlyIf(c.inRAM(name)),
		l.MoveKeys("choose").inHelpOnly(),
	)...)
}

func (l *tickList) render(width, height int) draw.Block {
	c := l.choose
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	table := draw.Table{Width: innerWidth - 1, Columns: []draw.Column{
		{Width: 3}, {Title: "DATABASE", Width: min(max(innerWidth-52, 8), 63)},
		{Title: "TEMP FILES", Width: 10, Right: true}, {Title: "SIZE", Width: 8, Right: true}, {Title: "CHURN/S", Width: 7, Right: true}, {Title: "RAM DISK"},
	}}
	view := l.Draw(table.Heading(), innerWidth, innerHeight, func(name string) draw.Line {
		d, _ := databaseNamed(&c.Snapshot, name)
		return table.Row(
			either(slices.Contains(c.ticked, name), draw.Accent.Text("[x]"), draw.Faint.Text("[ ]")),
			draw.Plain.Text(draw.Shorten(name, table.Columns[1].Width)),
			figure(d.TempFiles, units.Count(d.TempFiles.Value.Total())), figure(d.TempBytes, units.Bytes(d.TempBytes.Value.Total())),
			figure(d.Churn, whole(d.Churn.Value.PerSecond())), l.ramDisk(name))
	})
	content := view.Lines
	if view.Rows == 0 {
		content = append(content, draw.Line{draw.Faint.Text(" no database matches")})
	}
	title := "Which databases? " + units.Count(int64(len(c.ticked))) + " of " + units.Count(int64(len(l.names))) + " ticked"
	return draw.Box(title, l.note(), content, width, height)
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
