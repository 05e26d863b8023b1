package views

import (
	"context"
	"slices"
	"strconv"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// The migrationStage shows the files moving to RAM. Once there is a RAM disk, the wizard opens on it.
type migrationStage struct {
	*setupPane
	list scroller
}

func (*migrationStage) title() string { return "Migration" }
func (*migrationStage) field() *field { return nil }

func (m *migrationStage) bindings() []binding {
	keys := []binding{m.list.ScrollKeys(), bind("enter", "proof", func() {
		m.stage = &proofStage{setupPane: m.setupPane}
		m.sample()
	})}
	if m.do.Survey == nil {
		return keys
	}
	return append(keys,
		m.recycleBinding("").onlyIf(len(diagnose.Stragglers(m.Snapshot)) > 0),
		m.changeBinding("e", "add or edit", func() { m.startCheck(true) }), m.undoBinding())
}

func (w *setupPane) undoBinding() binding {
	return w.changeBinding("u", "undo", func() {
		w.propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
			return target.PlanUndo(ctx)
		})
	})
}

// movedFiles counts the temp files of the databases that have a RAM disk, or of all if none has.
func movedFiles(s *pgstat.Snapshot) pgstat.Split {
	if len(s.RAMDisks.Value) == 0 || len(s.Databases.Value) == 0 {
		return s.TempFiles.Value
	}
	files := pgstat.Split{InRAM: s.TempFiles.Value.InRAM}
	for i := range s.Databases.Value {
		if d := &s.Databases.Value[i]; d.TempFiles.Value.OnDisk > 0 && proof.HasRAMDisk(s, d.Name) {
			files.OnDisk += d.TempFiles.Value.OnDisk
		}
	}
	return files
}

var (
	movedOnDisk   = seriesFrom(figures.TempFiles, func(s *pgstat.Snapshot) float64 { return float64(movedFiles(s).OnDisk) })
	migrationPlot = plot{layers: []plotLayer{{"in RAM", draw.Green, filesInRAM}, {"on disk", draw.Amber, movedOnDisk}}, format: whole}
)

func (m *migrationStage) render(width, height int) draw.Block {
	top := min(height, 9+max(height-19, 0)/2)
	return slices.Concat(
		panel(m.scene, "Temp files of the databases that were moved", m.Snapshot.TempFiles, width, top, m.progress),
		panel(m.scene, "Sessions still on disk"+either(m.opened == "", "", " in "+m.opened), m.Snapshot.Sessions, width, height-top, m.sessionsOnDisk))
}

func (m *migrationStage) progress(_ pgstat.Split, width, height int) draw.Block {
	files := movedFiles(&m.Snapshot)
	moved := draw.Line{draw.Faint.Text("There are no temp tables now.")}
	if files.Total() > 0 {
		inRAM := units.Share(files.InRAM, files.Total())
		moved = draw.Line{draw.Strong.Text(units.Percent(inRAM)).Right(4), draw.Plain.Text(" in RAM ")}
		counts := draw.Plain.Textf(" %s of %s", units.Count(files.InRAM), units.Plural(files.Total(), "file"))
		moved = append(append(moved, draw.Gauge(inRAM, width-38, draw.Green)...), counts)
	}
	content := draw.Block{moved}
	if disks := m.Snapshot.RAMDisks; len(disks.Value) == 0 && disks.Known() {
		content = append(content, draw.Line{draw.Plain.Text("There is no RAM disk.")})
	}
	events := m.Events[max(0, len(m.Events)-max(height/4, 1)):]
	disks, room := m.Snapshot.RAMDisks.Value, max(min(height-len(content)-len(events), 6), 1)
	if len(disks) > room {
		disks = disks[:room-1]
	}
	for _, disk := range disks {
		content = append(content, draw.Line{
			draw.Plain.Textf("%s: %s of %s  ", disk.Database, units.Bytes(disk.UsedBytes), units.Bytes(disk.SizeBytes)), draw.Faint.Text(disk.Path),
		})
	}
	if more := len(m.Snapshot.RAMDisks.Value) - len(disks); more > 0 {
		content = append(content, draw.Line{draw.Faint.Text("and " + units.Plural(int64(more), "more RAM disk"))})
	}
	for _, event := range events {
		content = append(content, draw.Line{draw.Amber.Text(event)})
	}
	return m.withPlot(content, migrationPlot, width, height)
}

func (m *migrationStage) sessionsOnDisk(sessions []pgstat.Session, width, height int) draw.Block {
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "PID", Width: 7, Right: true}, {Title: either(m.showsAll(), "DATABASE", "USER"), Width: 12}, {Title: "APPLICATION", Width: 18, From: 110},
		{Title: "FILES", Width: 7, Right: true}, {Title: "WHY"},
	}}
	var rows draw.Block
	var unknown, notMoved int
	for i := range sessions {
		if s := &sessions[i]; len(m.Snapshot.RAMDisks.Value) > 0 && !proof.HasRAMDisk(&m.Snapshot, s.Database) {
			notMoved += int(min(s.TempFiles.OnDisk, 1))
		} else if s.TempFiles.OnDisk > 0 {
			rows = append(rows, table.Row(draw.Plain.Text(strconv.Itoa(int(s.PID))), draw.Plain.Text(draw.Shorten(either(m.showsAll(), s.Database, s.User), table.Columns[1].Width)), draw.Plain.Text(s.Application),
				draw.Plain.Text(units.Count(s.TempFiles.OnDisk)), draw.Plain.Text(m.whyOnDisk(s))))
		} else if !s.TempKnown {
			unknown++
		}
	}
	if unknown > 0 {
		rows = append(rows, draw.Line{draw.Faint.Text("Not known yet for " + units.Plural(int64(unknown), "session") + ".")})
	}
	var others draw.Block
	if notMoved > 0 {
		others = draw.Faint.Wrap("Databases that have no RAM disk have "+units.Plural(int64(notMoved), "session")+" with temp tables on disk.", width)
	}
	if m.Snapshot.TempFiles.Known() && movedFiles(&m.Snapshot).OnDisk == 0 {
		return append(draw.Good.Block("✓ None: no temp table "+either(notMoved > 0, "of a moved database ", "")+"is on disk."), others...)
	}
	rows = append(rows, others...)
	return append(draw.Block{table.Heading()}, m.list.window(rows, height-1)...)
}
