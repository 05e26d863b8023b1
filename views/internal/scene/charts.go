package scene

import (
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A Timeline maps the past onto the columns of a chart.
type Timeline struct {
	readings []reading
	database string
	step     int64 // seconds to a column
	first    int64 // the first column, in steps since 1970
	columns  int
}

// Timeline fills a chart from the left. When the chart is full, a column becomes two
// seconds and then five, and only then does it scroll. So most frames change
// only one column, and little is sent over a slow connection.
func (s *Scene) Timeline(width int) Timeline {
	readings := s.upToNow(s.trend.readings)
	if len(readings) == 0 || width < 1 {
		return Timeline{}
	}
	finest := int64(math.Ceil(s.Interval.Seconds()))
	steps := []int64{finest, max(finest, 2), max(finest, 5)}
	if distant := s.upToNow(s.zoom.peaks); len(distant) > 0 {
		span, unit := min(zoomSpans[s.zoom.level], s.Now().Sub(distant[0].at)), int64(1)
		if span > s.Now().Sub(readings[0].at)+peakStep {
			readings, unit = distant, int64(peakStep.Seconds())
		}
		steps = []int64{max(finest, (int64(span.Seconds())/(unit*int64(max(width-1, 1)))+1)*unit)}
	}
	oldest, newest := readings[0].at.Unix(), readings[len(readings)-1].at.Unix()
	var step int64
	for _, step = range steps {
		if newest/step-oldest/step < int64(width) {
			break
		}
	}
	first := max(oldest/step, newest/step-int64(width)+1)
	from, _ := findReading(readings, time.Unix(first*step, 0))
	return Timeline{readings[from:], s.Snapshot.Focus, step, first, int(newest/step-first) + 1}
}

// upToNow leaves out what arrived during a pause, and what a replay has not reached.
func (s *Scene) upToNow(readings []reading) []reading {
	return readings[:sort.Search(len(readings), func(i int) bool { return readings[i].at.After(s.Now()) })]
}

// Layers gives each column the reading at which the stack was highest, so that a short storm shows however long the chart is.
func (t Timeline) Layers(stack ...Layer) []draw.Layer {
	layers, readings := make([]draw.Layer, len(stack)), t.readings
	for i, layer := range stack {
		layers[i] = draw.Layer{Values: slices.Repeat([]float64{math.NaN()}, t.columns), Ink: layer.Ink}
	}
	anyDatabase := !databaseSeries[stack[0].series]
	for column := range t.columns {
		var peak *reading
		var highest float32
		for end := (t.first + int64(column) + 1) * t.step; len(readings) > 0 && readings[0].at.Unix() < end; readings = readings[1:] {
			var sum float32
			for _, layer := range stack {
				sum += readings[0].values[layer.series]
			}
			if sum >= highest && (anyDatabase || readings[0].database == t.database) { // never true of NaN
				peak, highest = &readings[0], sum
			}
		}
		for i := 0; peak != nil && i < len(stack); i++ {
			values := layers[i].Values
			// Readings are not exactly a second apart, so one column can be empty without any data missing.
			values[column] = float64(peak.values[stack[i].series])
			if column > 1 && math.IsNaN(values[column-1]) && t.step < int64(peakStep.Seconds()) {
				values[column-1] = values[column-2]
			}
		}
	}
	return layers
}

var tickSteps = []time.Duration{
	15 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, units.Day, 2 * units.Day, 7 * units.Day, 28 * units.Day,
	364 * units.Day,
}

// axis writes round clock times beneath their columns.
func (t Timeline) axis(width int, zone *time.Location) (axis draw.Line) {
	if t.step == 0 {
		return nil
	}
	const labelRoom = 12
	i, _ := slices.BinarySearch(tickSteps, time.Duration(labelRoom*t.step)*time.Second)
	every := int64(tickSteps[min(i, len(tickSteps)-1)].Seconds())
	_, offset := time.Unix(t.first*t.step, 0).In(zone).Zone()
	for tick := (t.first*t.step+int64(offset)+every-1)/every*every - int64(offset); ; tick += every {
		at, layout := time.Unix(tick, 0).In(zone), "15:04"
		switch {
		case every < 60:
			layout = time.TimeOnly
		case every >= 3600 && at.Hour() == 0 || every >= 86400:
			layout = "Jan 2"
		}
		column, label := int(tick/t.step-t.first), draw.Faint.Text("╰"+at.Format(layout))
		if column+(draw.Line{label}).Width() > width {
			return axis
		}
		axis = append(axis, draw.Gap(column-axis.Width()), label)
	}
}

// Spark draws the sum of some series on one line.
func (s *Scene) Spark(ink draw.Ink, width int, which ...Series) draw.Line {
	stack := make([]Layer, len(which))
	for i := range which {
		stack[i] = Layer{Ink: ink, series: which[i]}
	}
	layers := s.Timeline(width).Layers(stack...)
	return draw.Spark(draw.Ceiling(layers...), width, layers...)
}

// A Plot is a chart with a legend and axes.
type Plot struct {
	layers  []Layer
	format  func(float64) string
	Ceiling float64 // zero to fit the data
}

// A Layer is one series of a plot.
type Layer struct {
	Name   string
	Ink    draw.Ink
	series Series
}

// NewPlot returns a plot that fits its data. Format writes the value of its ceiling.
func NewPlot(format func(float64) string, layers ...Layer) Plot {
	return Plot{layers: layers, format: format}
}

// WithPlot adds a plot in the room that is left beneath content.
func (s *Scene) WithPlot(content draw.Block, p Plot, width, height int) draw.Block {
	if roomy := 6; height-len(content) >= roomy {
		content = append(content, nil)
	}
	return append(content, s.Plot(p, width, height-len(content))...)
}

// Plot draws nothing unless there is room for the legend, a row and the times.
func (s *Scene) Plot(p Plot, width, height int) draw.Block {
	const gutter = 8 // for the values
	if height < 3 || width <= gutter {
		return nil
	}
	line := s.Timeline(width - gutter)
	var legend draw.Line
	layers := line.Layers(p.layers...)
	for _, layer := range p.layers {
		legend = append(legend, layer.Ink.Text("■"), draw.Faint.Text(" "+layer.Name+"  "))
	}
	if p.Ceiling == 0 {
		p.Ceiling = draw.Ceiling(layers...)
	}
	if s.zoom.loading {
		legend = draw.Line{draw.Warn.Text("reading history…")}
	}
	block := draw.Block{legend}
	for i, row := range draw.Chart(layers, p.Ceiling, width-gutter, height-2) {
		label := ""
		switch i {
		case 0:
			label = ShortUnits.Replace(p.format(p.Ceiling))
		case height - 3:
			label = "0"
		}
		block = append(block, append(draw.Line{draw.Faint.Text(label).Right(gutter - 1), draw.Frame.Text("│")}, row...))
	}
	return append(block, append(draw.Line{draw.Gap(gutter)}, line.axis(width-gutter, s.Now().Location())...))
}

// Whole writes a count.
func Whole(x float64) string { return units.Count(int64(math.Round(x))) }

// ShortUnits turns "12 MiB" into "12M".
var ShortUnits = strings.NewReplacer(" ", "", "iB", "")

// As makes a series a layer of a plot.
func (s Series) As(name string, ink draw.Ink) Layer { return Layer{name, ink, s} }
