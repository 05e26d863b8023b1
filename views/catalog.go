package views

import (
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

type catalogPane struct{ *scene.Scene }

func (catalogPane) Title() string             { return "Catalog" }
func (catalogPane) Bindings() []input.Binding { return nil }

var (
	allCatalogs  = scene.NewSeries(figures.CatalogBytes.Of).OfDatabase()
	created      = scene.NewSeries(figures.Created.Of).OfDatabase()
	truncated    = scene.NewSeries(figures.Truncated.Of).OfDatabase()
	allCreated   = scene.NewSeries(figures.AllCreated.Of)
	allTruncated = scene.NewSeries(figures.AllTruncated.Of)
)

// catalogSizes has a series for each row of the pane.
var catalogSizes = func() (sizes [9]scene.Series) {
	for i := range sizes {
		sizes[i] = scene.SeriesFrom(figures.Catalogs, func(s *pgstat.Snapshot) float64 {
			if i >= len(s.Focused().Catalogs.Value) {
				return math.NaN()
			}
			return float64(s.Focused().Catalogs.Value[i].Bytes)
		}).OfDatabase()
	}
	return sizes
}()

var (
	catalogsPlot = scene.NewPlot(size, allCatalogs.As("all these catalogs", draw.Blue))
	churnPlot    = scene.NewPlot(scene.Whole, created.As("created", draw.Blue), truncated.As("truncated", draw.Violet))
	// Over hours the worst database changes, and its churn alone would hide a storm in another.
	clusterChurnPlot = scene.NewPlot(scene.Whole, allCreated.As("created", draw.Blue),
		allTruncated.As("truncated, in all databases", draw.Violet))
)

func (p catalogPane) Render(width, height int) draw.Block {
	top := min(height, 13+max(height-20, 0)/2)
	return slices.Concat(
		scene.Panel(p.Scene, "Catalogs of "+p.Snapshot.Focus, p.Snapshot.Focused().Catalogs, width, top, p.sizes),
		scene.Panel(p.Scene, "Churn in "+p.Snapshot.Focus+", in relations a second", p.Snapshot.Focused().Churn, width, height-top, p.churn),
	)
}

func (p catalogPane) sizes(catalogs []pgstat.Catalog, width, height int) draw.Block {
	table := draw.Table{Width: width, Columns: []draw.Column{
		{Title: "CATALOG", Width: 13},
		{Title: "HEAP", Width: 9, Right: true},
		{Title: "IN ALL", Width: 9, Right: true},
		{Title: "GROWTH/MIN", Width: 11, Right: true},
		{Title: "DEAD ROWS", Width: 10, Right: true},
		{Title: "VACUUMED", Width: 9, Right: true},
	}}
	content := draw.Block{table.Heading()}
	for i, catalog := range catalogs[:min(len(catalogs), len(catalogSizes))] {
		vacuumed := draw.Faint.Text("not yet")
		if !catalog.Vacuumed.IsZero() {
			vacuumed = draw.Plain.Text(units.Duration(p.Now().Sub(catalog.Vacuumed)) + " ago")
		}
		row := table.Row(draw.Plain.Text(catalog.Name), draw.Plain.Text(units.Bytes(catalog.HeapBytes)),
			draw.Strong.Text(units.Bytes(catalog.Bytes)),
			growth(catalog.Growth, time.Minute, ""), draw.Plain.Text(units.Count(catalog.DeadRows)), vacuumed)
		content = append(content, slices.Concat(row, draw.Line{draw.Gap(2)}, p.Spark(draw.Blue, table.Rest()-2, catalogSizes[i])))
	}
	content = append(content, p.vacuumNews(width)...)
	return p.WithPlot(content, catalogsPlot, width, height)
}

func (p catalogPane) churn(churn pgstat.Churn, width, height int) draw.Block {
	summary := draw.Line{
		draw.Strong.Text(scene.Whole(churn.Created)), draw.Plain.Text(" created, "),
		draw.Strong.Text(scene.Whole(churn.Truncated)), draw.Plain.Text(" truncated, "),
		draw.Strong.Text(scene.Whole(churn.Dropped)), draw.Plain.Text(" dropped"),
		draw.Faint.Text("  (indexes and TOAST count too)"),
	}
	if p.Snapshot.Focused().EmptyingMissed != nil {
		summary[len(summary)-1] = draw.Faint.Text("  (incomplete: emptying in place)")
	}
	chart := churnPlot
	span, _ := p.ZoomedSpan()
	if span > 0 && p.ShowsAll() {
		chart = clusterChurnPlot
	}
	return append(draw.Block{summary}, p.Plot(chart, width, height-1)...)
}

// vacuumHolder shows the summary of the vacuum-held-back finding, if there is one, in at most two lines.
func vacuumHolder(s *scene.Scene, width int) draw.Block {
	i := slices.IndexFunc(s.Findings, func(f diagnose.Finding) bool {
		return f.ID == diagnose.VacuumHeldBack && (f.Database == "" || f.Database == s.Snapshot.Focus)
	})
	if i < 0 {
		return nil
	}
	lines := draw.If(s.Findings[i].Severity > diagnose.Info, draw.Warn, draw.Faint).Wrap(s.Findings[i].Summary, width)
	return lines[:min(len(lines), 2)]
}

// vacuumNews says who holds vacuum back, or else what watch last did to vacuum the database that is shown.
func (p catalogPane) vacuumNews(width int) draw.Block {
	if holder := vacuumHolder(p.Scene, width); holder != nil {
		return holder
	}
	for _, event := range slices.Backward(p.Events) {
		if event.Step == "vacuum" && event.Database == p.Snapshot.Focus {
			return draw.Block{p.EventLine(event)}
		}
	}
	return draw.Faint.Block("A RAM disk does not shrink these: temp tables write catalog rows anyway.")
}
