package views

import (
	"cmp"
	"slices"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The databasesPane ranks the databases of a cluster.
type databasesPane struct {
	*scene.Scene
	*list.List[databaseRow, string]
	openDatabase func(name string)
}

func newDatabasesPane(s *scene.Scene, open func(name string)) *databasesPane {
	p := &databasesPane{Scene: s, openDatabase: open}
	p.List = list.New(p.source, func(r databaseRow) string { return r.Name }, databaseOrders...)
	return p
}

type databaseRow struct {
	*pgstat.Database
	findings  []diagnose.Finding // worst first
	spillRate int64
}

func (r databaseRow) churn() float64 { return r.Churn.Value.PerSecond() }

func mostFirst[N cmp.Ordered](name string, of func(databaseRow) N) list.Order[databaseRow] {
	return list.Order[databaseRow]{Name: name, Compare: func(a, b databaseRow) int { return cmp.Compare(of(b), of(a)) }}
}

var databaseOrders = []list.Order[databaseRow]{
	{Name: "the worst first", Compare: func(_, _ databaseRow) int { return 0 }}, // as in the snapshot
	mostFirst("by size", func(r databaseRow) int64 { return r.TempBytes.Value.Total() }),
	mostFirst("by files", func(r databaseRow) int64 { return r.TempFiles.Value.Total() }),
	mostFirst("by churn", databaseRow.churn),
	mostFirst("by catalog", func(r databaseRow) int64 { return r.CatalogBytes.Value }),
	mostFirst("by spills", func(r databaseRow) int64 { return r.spillRate }),
	{Name: "by name", Compare: func(a, b databaseRow) int { return cmp.Compare(a.Name, b.Name) }},
}

func (*databasesPane) Title() string   { return "Databases" }
func (p *databasesPane) offered() bool { return p.CoversCluster }

func (p *databasesPane) source() (rows []databaseRow) {
	findings := map[string][]diagnose.Finding{}
	for _, f := range p.AllFindings {
		findings[f.Database] = append(findings[f.Database], f)
	}
	databases := p.Snapshot.Databases.Value
	for i := range databases {
		if d := &databases[i]; p.Matches(d.Name) {
			rows = append(rows, databaseRow{d, findings[d.Name], int64(p.Snapshot.Spilling.Value.In(d.Name).BytesPerSecond())})
		}
	}
	return rows
}

func (p *databasesPane) Bindings() []input.Binding {
	open := p.WithChosen(func(r databaseRow) { p.openDatabase(r.Name) })
	return p.WithFilterKeys(p.MoveKeys("choose a database").InHelpOnly(), input.Bind("enter", "open", open), p.SortKey())
}

func (p *databasesPane) Render(width, height int) draw.Block {
	section := p.Snapshot.Databases
	sizes := p.Snapshot.TempBytes
	if section.Known() && sizes.Known() {
		section.At = sizes.At // the names are read less often than the figures
	}
	return scene.Panel(p.Scene, "Databases, "+p.Order().Name, section, width, height, p.table)
}

func (p *databasesPane) table(databases []pgstat.Database, width, height int) draw.Block {
	const wide, middling, narrowRest = 120, 100, 58
	longest := len("DATABASE")
	for i := range databases {
		longest = max(longest, draw.Line{draw.Plain.Text(databases[i].Label())}.Width())
	}
	none := func(has func(pgstat.Database) bool) bool { return !slices.ContainsFunc(databases, has) }
	noRAM := len(p.Snapshot.RAMDisks.Value) == 0
	table := draw.Table{Width: width - 1, Columns: []draw.Column{
		{Title: "DATABASE", Width: max(min(longest, width-narrowRest, width/3), 1), Wants: longest},
		{Title: "BUSY", Width: 5, Right: true},
		{Title: "CPU", Width: 5, Right: true, Empty: none(func(d pgstat.Database) bool { return d.CPU.Known() })},
		{Title: "FILES", Width: 7, Right: true, From: middling},
		{Title: "SIZE", Width: 8, Right: true, Empty: none(func(d pgstat.Database) bool { return d.TempBytes.Known() })},
		{Title: "IN RAM", Width: 6, Right: true, Empty: noRAM},
		{Title: "RAM DISK", Width: 17, Right: true, From: wide, Empty: noRAM},
		{Title: "CHURN/S", Width: 7, Right: true},
		{Title: "SPILL/S", Width: 8, Right: true, From: middling, Empty: len(p.Snapshot.Spilling.Value.Spillers) == 0},
		{Title: "CATALOG", Width: 8, Right: true},
		{Title: "FINDINGS"},
	}}
	table.Widen(len("unchecked"))
	const aboutChosen = 3
	view := p.Draw(table.Heading(), width, height-aboutChosen-1, func(r databaseRow) draw.Line {
		fits := draw.Shorten(r.Label(), table.Columns[0].Width) == r.Label() // the platform gives way before the name is cut
		return table.Row(
			draw.Plain.Text(draw.If(fits, r.Label(), draw.Shorten(r.Name, table.Columns[0].Width))),
			p.cell(r, r.Busy.At.IsZero(), scene.Figure(r.Busy, units.Figure(r.Busy.Value))),
			p.cell(r, r.CPU.At.IsZero(), scene.Figure(r.CPU, units.Figure(r.CPU.Value))),
			p.cell(r, r.TempFiles.At.IsZero(), scene.Files(r.TempFiles)),
			p.cell(r, r.TempBytes.At.IsZero(), scene.Bytes(r.TempBytes)),
			shareInRAM(r.TempFiles), p.ramDiskOf(r.Name),
			p.cell(r, r.Churn.At.IsZero(), scene.Figure(r.Churn, scene.Whole(r.churn()))),
			scene.Figure(p.Snapshot.Spilling, units.Bytes(r.spillRate)),
			p.cell(r, r.CatalogBytes.At.IsZero(), scene.Figure(r.CatalogBytes, units.Bytes(r.CatalogBytes.Value))),
			p.verdict(r, table.Rest()),
		)
	})
	content := view.Lines
	content = append(content, draw.Line{draw.Faint.Text(" " + p.footnote(view.Hidden, view.Rows))})
	if view.Rows == 0 {
		return content
	}
	about := p.about(view.Chosen, width)
	return append(content, about[:min(len(about), max(height-len(content), 0))]...)
}

// watches reports whether a database is being read and checked. While one is open, the others are not.
func (p *databasesPane) watches(r databaseRow) bool {
	return p.Snapshot.Watches(r.Name)
}

// cell does not promise a figure that is not on its way.
func (p *databasesPane) cell(r databaseRow, unread bool, figure draw.Span) draw.Span {
	if unread && (!p.watches(r) || p.Do.Replay != nil) {
		return draw.Faint.Text("?")
	}
	return figure
}

func shareInRAM(files pgstat.Reading[pgstat.Split]) draw.Span {
	if !files.At.IsZero() && files.Value.Total() == 0 {
		return draw.Faint.Text("-")
	}
	return scene.Figure(files, units.Percent(units.Share(files.Value.InRAM, files.Value.Total())))
}

func (p *databasesPane) ramDiskOf(database string) draw.Span {
	disks := p.Snapshot.RAMDisks
	for _, disk := range disks.Value {
		if disk.Database == database {
			return fillInks[diagnose.FillSeverity(disk)].Text(units.Percent(diagnose.Fill(disk)) + " of " + units.Bytes(disk.SizeBytes))
		}
		if disk.Database == "" { // it may serve this database
			return draw.Faint.Text("?")
		}
	}
	return scene.Figure(disks, "none")
}

func (p *databasesPane) verdict(r databaseRow, width int) draw.Span {
	const roomForSummary = 30
	switch {
	case r.CatalogLock != nil:
		return draw.Bad.Text("! locked")
	case len(r.findings) == 0 && (!p.watches(r) || p.UncheckedIn(r.Name) != nil):
		return draw.Faint.Text("unchecked")
	case len(r.findings) == 0:
		return draw.Faint.Text("none")
	}
	worst := diagnose.Worst(r.findings)
	ink, glyph := severityLook(worst.Severity)
	text := glyph + " " + units.Count(int64(len(r.findings)))
	if width >= roomForSummary {
		text += "  " + worst.Summary
	}
	return ink.Text(text)
}

func (p *databasesPane) footnote(hidden, rows int) string {
	switch {
	case rows == 0:
		return "no database matches"
	case hidden > 0:
		return "and " + units.Count(int64(hidden)) + " more"
	case p.Do.Replay != nil:
		return "A recording keeps only the worst databases."
	}
	return ""
}

// about says in full what the row has no room for.
func (p *databasesPane) about(r databaseRow, width int) draw.Block {
	block := draw.Block{{draw.Gap(1), draw.Strong.Text(r.Label())}}
	all := p.Snapshot.ServerTime.OrZero()
	if its := all.In(r.Name); its.Sessions() >= 0.05 {
		top := its.Clients()[0]
		block[0] = append(block[0], draw.Plain.Text(": "+units.Percent(its.ShareOf(all))+" of server time, "+
			units.Percent(top.Sessions/its.Sessions())+" of that from "+top.Key.String()))
	}
	if r.CatalogLock != nil {
		block = append(block, draw.Line{draw.Bad.Text(" ! " + r.CatalogLock.Error())})
	}
	for _, f := range r.findings {
		block = append(block, draw.Line{draw.Gap(1), severityMark(f.Severity), draw.Plain.Text(" " + f.Summary)})
	}
	if p.watches(r) {
		for _, group := range p.UncheckedIn(r.Name) {
			block = append(block, draw.Faint.Wrap(notChecked(group), width, draw.Faint.Text(" ? "))...)
		}
	}
	if len(block) == 1 && p.watches(r) {
		block = append(block, draw.Line{draw.Faint.Text(" No findings.")})
	}
	return block
}
