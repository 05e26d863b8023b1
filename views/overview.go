package views

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

var (
	filesInRAM  = scene.NewSeries(figures.FilesInRAM.Of)
	filesOnDisk = scene.NewSeries(figures.FilesOnDisk.Of)
	spillRate   = scene.NewSeries(figures.SpillRate.Of)
	cpuBusy     = scene.NewSeries(figures.CPUBusy.Of)
	ioWait      = scene.NewSeries(figures.IOWait.Of)
	diskWrites  = scene.NewSeries(figures.DiskWrites.Of)
	memoryUsed  = scene.NewSeries(figures.MemoryUsed.Of)
	swapUsed    = scene.NewSeries(figures.SwapUsed.Of)
)

type overview struct {
	*scene.Scene
	holders *sessionList
}

func (overview) Title() string               { return "Overview" }
func (o overview) Bindings() []input.Binding { return o.holders.Bindings() }
func (o overview) Field() *input.Field       { return o.holders.Field() }

// Render gives each row of boxes six lines at 80x24. On a taller screen the extra lines show charts.
func (o overview) Render(width, height int) draw.Block {
	rowHeight := min(6+max(height-20, 0)/3, height/2)
	if rowHeight < 9 {
		rowHeight = min(rowHeight, 6) // too little for a chart
	}
	half, rest := width/2, height-2*rowHeight
	hostWidth := width * 3 / 8
	s := o.Snapshot
	return slices.Concat(
		draw.Beside(o.filesBox(half, rowHeight), scene.Panel(o.Scene, ramDiskTitle(s, width-half), s.RAMDisks, width-half, rowHeight, o.ramDisk)),
		draw.Beside(o.catalogBox(half, rowHeight),
			scene.Panel(o.Scene, "Waits, cluster, 1 min", s.Waits, width-half, rowHeight, o.waits, o.waitsSpark(rowHeight)...)),
		draw.Beside(scene.Panel(o.Scene, "Host", s.Host, hostWidth, rest, o.host),
			o.holders.titled("Who holds the space", width-hostWidth, rest)),
	)
}

// filesBox does not use panel, because it shows several sections and each can be unknown separately.
func (o overview) filesBox(width, height int) draw.Block {
	s := o.Snapshot
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	const textWidth = 29
	row := func(name string, ink draw.Ink, count, bytes draw.Span, trend scene.Series) draw.Line {
		line := draw.Line{draw.Plain.Text(name).Left(7), count.Right(10), bytes.Right(11), draw.Gap(1)}
		return append(line, o.Spark(ink, innerWidth-textWidth, trend)...)
	}
	files, bytes, spills := s.TempFiles, s.TempBytes, s.Spills
	count := func(n int64) draw.Span { return scene.Figure(files, units.Count(n)) }
	size := func(n int64) draw.Span { return scene.Figure(bytes, units.Bytes(n)) }
	spillFiles := scene.Figure(spills, units.Count(spills.Value.Files))
	spillSize := scene.Figure(spills, units.Bytes(spills.Value.Bytes+spills.Value.SlotBytes))
	bytesRate, filesRate := s.Spilling.OrZero().Rates()
	if bytesRate >= 1 { // most spills are gone before they can be counted
		spillFiles, spillSize = draw.Plain.Text(units.Figure(filesRate)+"/s"), draw.Plain.Text(units.Bytes(int64(bytesRate))+"/s")
	}
	content := draw.Block{
		row("in RAM", draw.Green, count(files.Value.InRAM), size(bytes.Value.InRAM), filesInRAM),
		row("on disk", draw.Amber, count(files.Value.OnDisk), size(bytes.Value.OnDisk), filesOnDisk),
		o.shareOfDatabase(innerWidth),
		row("spills", draw.Violet, spillFiles, spillSize, spillRate),
	}
	note := scene.Age(o.Scene, bytes)
	switch {
	case files.Missing != nil && !files.At.IsZero():
		content[2] = draw.Line{draw.Warn.Text(files.Missing.Text)}
	case files.Missing != nil:
		reason := scene.WhyUnknown(files, innerWidth)
		content = slices.Concat(reason[:min(len(reason), max(innerHeight-1, 1))], content[3:])
	case note != nil && scene.Age(o.Scene, files) == nil:
		note = append(draw.Line{draw.Faint.Text("sizes ")}, note...)
	}
	content = o.WithPlot(content, filesPlot, innerWidth, innerHeight)
	return draw.Box("Temp files, cluster", note, content, width, height)
}

// shareOfDatabase says how much of the cluster's temp files belongs to the database that the other boxes show.
func (o overview) shareOfDatabase(width int) draw.Line {
	d := o.Snapshot.Focused()
	// The figures line up with those above, unless the name needs the room.
	amounts := draw.Line{draw.Gap(1), scene.Files(d.TempFiles), scene.Bytes(d.TempBytes).Right(11)}
	name := draw.Line{draw.Faint.Text(naming("in ", d.Name, width-amounts.Width()))}
	const aligned = 28
	return draw.Spread(name, amounts, min(max(aligned, name.Width()+amounts.Width()), width))
}

var filesPlot = scene.NewPlot(scene.Whole, filesInRAM.As("in RAM", draw.Green), filesOnDisk.As("on disk", draw.Amber))

// mainRAMDisk picks the RAM disk to show: the watched database's, unless another is in more trouble.
func mainRAMDisk(s pgstat.Snapshot) (pgstat.RAMDisk, bool) {
	if len(s.RAMDisks.Value) == 0 {
		return pgstat.RAMDisk{}, false
	}
	rank := func(d pgstat.RAMDisk) float64 {
		fill := diagnose.Fill(d)
		if d.Database == s.Focus {
			return max(fill, diagnose.FillWarning)
		}
		return fill
	}
	return slices.MaxFunc(s.RAMDisks.Value, func(a, b pgstat.RAMDisk) int { return cmp.Compare(rank(a), rank(b)) }), true
}

func ramDiskTitle(s pgstat.Snapshot, width int) string {
	if disk, _ := mainRAMDisk(s); disk.Database != "" {
		return naming("RAM disk of ", disk.Database, width-4)
	}
	return "RAM disk, cluster"
}

var ramDiskBytes = scene.SeriesFrom(figures.RAMDisks, func(s *pgstat.Snapshot) float64 {
	if disk, ok := mainRAMDisk(*s); ok {
		return float64(disk.UsedBytes)
	}
	return math.NaN()
}).OfDatabase()

var fillInks = map[diagnose.Severity]draw.Ink{diagnose.Info: draw.Green, diagnose.Warning: draw.Amber, diagnose.Critical: draw.Red}

func fillGauge(name string, used, limit int64, width int) draw.Line {
	line := draw.Line{draw.Plain.Text(name).Left(7)}
	if limit == 0 {
		return append(line, draw.Faint.Text("no limit"))
	}
	fill, ink := units.Share(used, limit), fillInks[diagnose.FillSeverity(pgstat.RAMDisk{UsedBytes: used, SizeBytes: limit})]
	return append(append(line, draw.Gauge(fill, width-12, ink)...), draw.Strong.Text(units.Percent(fill)).Right(5))
}

func (o overview) ramDisk(disks []pgstat.RAMDisk, width, height int) draw.Block {
	disk, ok := mainRAMDisk(o.Snapshot)
	if !ok {
		content := draw.Plain.Wrap("None: temp tables are on disk.", width)
		if o.Do.Plan != nil {
			content = append(content, draw.Faint.Wrap("Press 6 to move them to RAM, with no restart. You review every step first.", width)...)
		}
		return content
	}
	outlook := draw.Line{draw.Faint.Text("not filling")}
	switch {
	case diagnose.Fill(disk) > 0.995:
		outlook = draw.Line{draw.Bad.Text("full now")}
	case disk.FullIn > 0 && units.Share(disk.UsedBytes, disk.SizeBytes) < 0.1 && disk.FullIn > time.Hour/4:
		outlook = draw.Line{draw.Faint.Text("filling slowly")} // a forecast this far ahead would keep changing
	case disk.FullIn > 0:
		outlook = draw.Line{draw.Plain.Text("full in "), draw.Warn.Text("about " + units.Duration(disk.FullIn))}
	}
	const textWidth = 25
	switch hasOwn := slices.ContainsFunc(disks, func(d pgstat.RAMDisk) bool { return d.Database == o.Snapshot.Focus }); {
	case !hasOwn && disk.Database != "":
		outlook = draw.Spread(outlook, draw.Line{draw.Amber.Text(naming(" none for ", o.Snapshot.Focus, width-outlook.Width()))}, width)
	case len(disks) > 1:
		outlook = draw.Spread(outlook, draw.Line{draw.Faint.Textf(" 1 of %d disks", len(disks))}, width)
	default:
		outlook = append(outlook.Fit(textWidth), o.Spark(draw.Green, width-textWidth, ramDiskBytes)...)
	}
	content := draw.Block{
		fillGauge("space", disk.UsedBytes, disk.SizeBytes, width),
		{
			draw.Gap(7), draw.Plain.Textf("%s of %s  ", units.Bytes(disk.UsedBytes), units.Bytes(disk.SizeBytes)),
			growth(disk.Growth, time.Second, "/s"),
		},
		fillGauge("inodes", disk.InodesUsed, disk.Inodes, width),
		outlook,
	}
	used := scene.NewPlot(size, ramDiskBytes.As("used", draw.Green))
	return o.WithPlot(content, used, width, height)
}

// catalogBox has all that is one database's: its catalogs, and the churn that fills them.
func (o overview) catalogBox(width, height int) draw.Block {
	s := o.Snapshot
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	churn := draw.Line{
		draw.Plain.Text("churn/s"), scene.Figure(s.Focused().Churn, scene.Whole(s.Focused().Churn.Value.Created)).Right(6),
		draw.Faint.Text(" new"),
		scene.Figure(s.Focused().Churn, scene.Whole(s.Focused().Churn.Value.Truncated)).Right(6), draw.Faint.Text(" trunc "),
	}
	churn = append(churn, o.Spark(draw.Violet, innerWidth-churn.Width(), created, truncated)...)
	content := append(draw.Block{churn}, scene.SectionBlock(s.Focused().Catalogs, innerWidth, innerHeight-1, o.catalogs)...)
	note := scene.Age(o.Scene, s.Focused().Catalogs)
	return draw.Box(naming("Catalog of ", s.Focus, innerWidth-note.Width()-2*len(note)), note, content, width, height)
}

func (o overview) catalogs(catalogs []pgstat.Catalog, width, height int) draw.Block {
	holder := vacuumHolder(o.Scene, width)
	var content draw.Block
	for i, catalog := range catalogs[:min(len(catalogs), max(3, min(height/2, 4))-len(holder))] {
		line := draw.Line{
			draw.Plain.Text(catalog.Name).Left(12), draw.Plain.Text(units.Bytes(catalog.Bytes)).Right(9), draw.Gap(1),
			growth(catalog.Growth, time.Minute, "/min").Right(9), draw.Gap(1),
		}
		content = append(content, append(line, o.Spark(draw.Blue, width-line.Width(), catalogSizes[i])...))
	}
	content = append(content, holder...)
	return o.WithPlot(content, catalogsPlot, width, height)
}

// waitsSpark replaces the chart when the box is too low for one.
func (o overview) waitsSpark(height int) draw.Line {
	const width = 12
	if height > 6 {
		return nil
	}
	layers := o.Timeline(width).Layers(waitClasses...)
	return draw.Spark(draw.Ceiling(layers...), width, layers...)
}

func (o overview) waits(waits pgstat.Waits, width, height int) draw.Block {
	const rows = 4
	shown := slices.Clone(waits.Average[:min(len(waits.Average), rows)])
	// The busiest LWLock always has a line: it is what the operator came to see.
	i := slices.IndexFunc(waits.Average, func(w pgstat.Wait) bool { return w.Type == "LWLock" })
	if i >= rows {
		shown[rows-1] = waits.Average[i]
	}
	content := waitBars(shown, width).Fit(width, rows)
	return o.WithPlot(content, waitsPlot, width, height)
}

func (o overview) host(host pgstat.Host, width, height int) draw.Block {
	row := func(name string, value draw.Span, ink draw.Ink, which scene.Series, ceiling float64) draw.Line {
		line := draw.Line{draw.Plain.Text(name).Left(8), value.Right(10), draw.Gap(1)}
		room := width - line.Width()
		layer := o.Timeline(room).Layers(which.As(name, ink))[0]
		return append(line, draw.Spark(cmp.Or(ceiling, draw.Ceiling(layer)), room, layer)...)
	}
	swap := draw.Plain.Text(units.Bytes(host.SwapUsedBytes))
	if host.SwapBytes == 0 {
		swap = draw.Faint.Text("none")
	}
	content := draw.Block{
		row("CPU", rateFigure(host.Busy, units.Percent), draw.Blue, cpuBusy, 1),
		row("I/O wait", rateFigure(host.IOWait, units.Percent), draw.Red, ioWait, 1),
		row("writes", rateFigure(host.DiskWrites, sizePerSecond), draw.Amber, diskWrites, 0),
		row("memory", draw.Plain.Text(units.Bytes(host.MemoryBytes-host.AvailableBytes)), draw.Green, memoryUsed, float64(host.MemoryBytes)),
		{draw.Faint.Textf("  %s free of %s", units.Bytes(host.AvailableBytes), units.Bytes(host.MemoryBytes))},
		row("swap", swap, draw.Violet, swapUsed, float64(host.SwapBytes)),
	}
	load := scene.NewPlot(units.Percent, cpuBusy.As("CPU", draw.Blue), ioWait.As("I/O wait", draw.Red))
	load.Ceiling = 1
	return o.WithPlot(content, load, width, height)
}
