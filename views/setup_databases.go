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
	names  []string
	filter filter
	chosen string
	list   scroller
}

// newTickList puts first the proposed database, then those in RAM, and then the others, the worst first.
func newTickList(c *chooseStage) *tickList {
	l := &tickList{choose: c}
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
func (l *tickList) field() *field { return l.filter.field() }

func (l *tickList) rows() (rows []string, chosen int) {
	rows = slices.DeleteFunc(slices.Clone(l.names), func(name string) bool { return !l.filter.matches(name) })
	return rows, max(0, slices.Index(rows, l.chosen))
}

func (l *tickList) bindings() []binding {
	c := l.choose
	done := func() { c.stage = c }
	keys := []binding{bind("enter", "done", done), bind("esc", "done", done).inHelpOnly()}
	rows, chosen := l.rows()
	if len(rows) == 0 {
		return l.filter.over(keys...)
	}
	name := rows[chosen]
	takeOut := func() {
		c.reviewPlan(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
			return target.PlanUndoOnly(ctx, name)
		}, l)
	}
	return l.filter.over(append(keys,
		bind(" ", "tick", func() { c.tick(name) }),
		bind("a", "all", func() { c.tick(slices.DeleteFunc(rows, c.inRAM)...) }),
		bind("u", "take out", takeOut).onlyIf(c.inRAM(name)),
		moves("choose", l.list.page, func(by int) { l.chosen = rows[within(chosen+by, len(rows))] }).inHelpOnly(),
	)...)
}

func (l *tickList) render(width, height int) draw.Block {
	c := l.choose
	innerWidth, innerHeight := draw.Inside(width, height)
	table := draw.Table{Width: innerWidth - 1, Columns: []draw.Column{
		{Width: 3}, {Title: "DATABASE", Width: min(max(innerWidth-52, 8), 63)},
		{Title: "TEMP FILES", Width: 10, Right: true}, {Title: "SIZE", Width: 8, Right: true}, {Title: "CHURN/S", Width: 7, Right: true}, {Title: "RAM DISK"},
	}}
	content := append(l.filter.render(innerWidth), listRow(table.Heading(), false, innerWidth))
	rows, chosen := l.rows()
	first, end := l.list.around(chosen, len(rows), innerHeight-len(content))
	for i := first; i < end; i++ {
		name, box := rows[i], draw.Faint.Text("[ ]")
		if slices.Contains(c.ticked, name) {
			box = draw.Accent.Text("[x]")
		}
		d, _ := databaseNamed(&c.Snapshot, name)
		files, bytes := figure(d.TempFiles, units.Count(d.TempFiles.Value.Total())), figure(d.TempBytes, units.Bytes(d.TempBytes.Value.Total()))
		content = append(content, listRow(table.Row(box, draw.Plain.Text(draw.Shorten(name, table.Columns[1].Width)), files, bytes, figure(d.Churn, whole(d.Churn.Value.PerSecond())), l.ramDisk(name)), i == chosen, innerWidth))
	}
	if len(rows) == 0 {
		content = append(content, draw.Line{draw.Faint.Text(" no database matches")})
	}
	title := "Which databases? " + units.Count(int64(len(c.ticked))) + " of " + units.Count(int64(len(l.names))) + " ticked"
	return draw.Box(title, l.list.note(), content, width, height)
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
