package draw

import (
	"math"
	"strings"
)

var risingEighths = strings.Split(" ▁▂▃▄▅▆▇█", "")

// Gauge shows a share, from 0 to 1, on a track.
func Gauge(share float64, width int, ink Ink) Line {
	filled := int(math.Round(clamp(share) * float64(max(width, 0))))
	return Line{ink.Repeat("█", filled), Faint.Repeat("░", width-filled)}
}

// Bar shows a share, from 0 to 1, as a thin line. It rounds up to half a column, so only zero is blank.
func Bar(share float64, width int, ink Ink) Span {
	halves := int(math.Ceil(clamp(share) * float64(max(width, 0)) * 2))
	return ink.Text(strings.Repeat("━", halves/2) + strings.Repeat("╸", halves%2)).Left(width)
}

// A Layer is one figure over time, a value to a column. NaN is unknown, and is left blank.
type Layer struct {
	Values []float64
	Ink    Ink
}

// Spark draws layers on one line. It leaves the top eighth blank, so that it does not touch the line above.
func Spark(ceiling float64, width int, layers ...Layer) Line {
	return Chart(layers, ceiling*8.001/7, width, 1)[0]
}

// Ceiling is a round number that the stacked layers stay under. A round number
// seldom changes, so the chart seldom has to be redrawn.
func Ceiling(layers ...Layer) float64 {
	highest := 0.0
	for column := range layers[0].Values {
		if sum := total(layers, column); sum > highest {
			highest = sum
		}
	}
	if highest <= 0 {
		return 1
	}
	magnitude := math.Pow(10, math.Floor(math.Log10(highest)))
	for _, step := range []float64{1, 1.5, 2, 3, 5, 7.5} {
		if highest <= step*magnitude {
			return step * magnitude
		}
	}
	return 10 * magnitude
}

// Chart stacks layers of equal length, the first at the bottom.
func Chart(layers []Layer, ceiling float64, width, height int) Block {
	block := make(Block, max(height, 0))
	columns := max(min(len(layers[0].Values), width), 0)
	eighthsPerUnit := 8 * float64(height) / ceiling
	var glyphs strings.Builder // one buffer, shared by all the rows
	glyphs.Grow(len(block) * columns * len("█"))
	for row := range block {
		run, from := Span{printable: true}, glyphs.Len()
		line := make(Line, 0, 4)
		for column := range columns {
			glyph, ink := chartCell(layers, column, eighthsPerUnit, float64(height-1-row)*8)
			if glyph != " " && ink != run.ink {
				run.text = glyphs.String()[from:]
				if run.width > 0 {
					line = append(line, run)
				}
				run, from = Span{ink: ink, printable: true}, glyphs.Len()
			}
			glyphs.WriteString(glyph)
			run.width++
		}
		run.text = glyphs.String()[from:]
		block[row] = append(line, run, Gap(width-columns))
	}
	return block
}

// chartCell draws one cell. floor is the height of its bottom edge, in eighths of a line.
func chartCell(layers []Layer, column int, eighthsPerUnit, floor float64) (string, Ink) {
	top := total(layers, column) * eighthsPerUnit
	switch {
	case math.IsNaN(top):
		return " ", Plain
	case top <= 0 && floor == 0:
		return risingEighths[1], Frame // a known zero
	case top <= floor:
		return " ", Plain
	}
	filled := min(top-floor, 8)
	middle, reached := floor+filled/2, 0.0
	ink := layers[0].Ink
	for _, layer := range layers {
		ink, reached = layer.Ink, reached+layer.Values[column]*eighthsPerUnit
		if reached >= middle {
			break
		}
	}
	return risingEighths[int(math.Ceil(filled))], ink
}

func total(layers []Layer, column int) float64 {
	sum := 0.0
	for _, layer := range layers {
		sum += layer.Values[column]
	}
	return sum
}

func clamp(share float64) float64 {
	if !(share > 0) { // also NaN
		return 0
	}
	return min(share, 1)
}
