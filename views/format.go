package views

import (
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

func rateFigure(rate pgstat.Rate, format func(float64) string) draw.Span {
	if !rate.Known {
		return draw.Faint.Text("…")
	}
	return draw.Plain.Text(format(rate.PerSecond))
}

func size(x float64) string          { return units.Bytes(int64(x)) }
func sizePerSecond(x float64) string { return size(x) + "/s" }

// growth writes how much a size changes in the time per. Less than 1 KiB is "steady".
func growth(rate pgstat.Rate, per time.Duration, unit string) draw.Span {
	change := rate.PerSecond * per.Seconds()
	for _, unit := range []float64{float64(units.MiB), float64(units.GiB)} {
		if amount := math.Abs(change); amount < unit && amount >= 0.975*unit { // four digits would not fit
			change = math.Copysign(unit, change)
		}
	}
	switch {
	case !rate.Known:
		return draw.Faint.Text("…")
	case math.Abs(change) < float64(units.KiB):
		return draw.Faint.Text("steady")
	case change < 0:
		return draw.Good.Text(scene.ShortUnits.Replace(size(change)) + unit)
	}
	return draw.Amber.Text("+" + scene.ShortUnits.Replace(size(change)) + unit)
}

// naming puts a name after some words, and shortens it so that both fit in width.
func naming(words, name string, width int) string {
	return words + draw.Shorten(name, width-len(words))
}
