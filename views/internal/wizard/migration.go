package wizard

import (
	"slices"
	"strconv"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The migrationStage shows the files moving to RAM. Once there is a RAM disk, the wizard opens on it.
type migrationStage struct {
	*Wizard
	list list.Scroller
}

func (*migrationStage) Title() string       { return "Migration" }
func (*migrationStage) Field() *input.Field { return nil }

func (m *migrationStage) Bindings() []input.Binding {
	keys := []input.Binding{m.list.ScrollKeys(), m.proofBinding("enter")}
	if m.Do.Survey == nil {
		return keys
	}
	return append(keys,
		m.RecycleBinding("").OnlyIf(len(diagnose.Stragglers(diagnose.About(&m.Snapshot, ""))) > 0),
		m.ChangeBinding("e", "add or edit", func() { m.startCheck(true) }), m.undoBinding())
}

func (w *Wizard) undoBinding() input.Binding {
	return w.ChangeBinding("u", "undo", func() { w.Propose(ramdisk.PlanUndo) })
}

// movedFiles counts the temp files of the databases that have a RAM disk, or of all if none has.
func movedFiles(s *pgstat.Snapshot) pgstat.Split {
	if len(s.RAMDisks.Value) == 0 || len(s.Databases.Value) == 0 {
		return s.TempFiles.Value
	}
	files := pgstat.Split{InRAM: s.TempFiles.Value.InRAM}
	for i := range s.Databases.Value {
		d := &s.Databases.Value[i]
		if d.TempFiles.Value.OnDisk > 0 && s.HasRAMDisk(d.Name) {
			files.OnDisk += d.TempFiles.Value.OnDisk
		}
	}
	return files
}

var (
	filesInRAM    = scene.NewSeries(figures.FilesInRAM.Of)
	movedOnDisk   = scene.SeriesFrom(figures.TempFiles, func(s *pgstat.Snapshot) float64 { return float64(movedFiles(s).OnDisk) })
	migrationPlot = scene.NewPlot(scene.Whole, filesInRAM.As("in RAM", draw.Green), movedOnDisk.As("on disk", draw.Amber))
)

func (m *migrationStage) Render(width, height int) draw.Block {
	top := min(height, 9+max(height-19, 0)/2)
	return slices.Concat(
		scene.Panel(m.Scene, "Temp files of the databases that were moved", m.Snapshot.TempFiles, width, top, m.progress),
		scene.Panel(m.Scene, "Sessions still on disk"+draw.If(m.Opened == "", "", " in "+m.Opened), m.Snapshot.Sessions, width, height-top,
			m.sessionsOnDisk))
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
	disks := m.Snapshot.RAMDisks.Value
	if len(disks) == 0 && m.Snapshot.RAMDisks.Known() {
		content = append(content, draw.Line{draw.Plain.Text("There is no RAM disk.")})
	}
	events := m.Events[max(0, len(m.Events)-max(height/4, 1)):]
	room := max(min(height-len(content)-len(events), 6), 1)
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
		content = append(content, m.EventLine(event))
	}
	return m.WithPlot(content, migrationPlot, width, height)
}

func (m *migrationStage) sessionsOnDisk(sessions []pgstat.Session, width, height int) draw.Block {
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "PID", Width: 7, Right: true}, {Title: draw.If(m.ShowsAll(), "DATABASE", "USER"), Width: 12},
		{Title: "APPLICATION", Width: 18, From: 110},
		{Title: "FILES", Width: 7, Right: true}, {Title: "WHY"},
	}}
	var rows draw.Block
	var unknown, notMoved int
	for i := range sessions {
		s := &sessions[i]
		switch {
		case len(m.Snapshot.RAMDisks.Value) > 0 && !m.Snapshot.HasRAMDisk(s.Database):
			notMoved += int(min(s.TempFiles.OnDisk, 1))
		case s.TempFiles.OnDisk > 0:
			whose := draw.Shorten(draw.If(m.ShowsAll(), s.Database, s.User), table.Columns[1].Width)
			rows = append(rows, table.Texts(strconv.Itoa(int(s.PID)), whose, s.Application, units.Count(s.TempFiles.OnDisk), m.WhyOnDisk(s)))
		case !s.TempKnown:
			unknown++
		}
	}
	if unknown > 0 {
		rows = append(rows, draw.Line{draw.Faint.Text("Not known yet for " + units.Plural(int64(unknown), "session") + ".")})
	}
	var others draw.Block
	if notMoved > 0 {
		count := units.Plural(int64(notMoved), "session")
		others = draw.Faint.Wrap("Databases that have no RAM disk have "+count+" with temp tables on disk.", width)
	}
	if m.Snapshot.TempFiles.Known() && movedFiles(&m.Snapshot).OnDisk == 0 {
		return append(draw.Good.Block("✓ None: no temp table "+draw.If(notMoved > 0, "of a moved database ", "")+"is on disk."), others...)
	}
	rows = append(rows, others...)
	return append(draw.Block{table.Heading()}, m.list.Window(rows, height-1)...)
}
