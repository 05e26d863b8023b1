package views

import (
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func rateFigure(rate pgstat.Rate, format func(float64) string) draw.Span {
	if !rate.Known {
		return draw.Faint.Text("…")
	}
	return draw.Plain.Text(format(rate.PerSecond))
}

func whole(x float64) string         { return units.Count(int64(math.Round(x))) }
func size(x float64) string          { return units.Bytes(int64(x)) }
func sizePerSecond(x float64) string { return size(x) + "/s" }

var shortUnits = strings.NewReplacer(" ", "", "iB", "")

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
		return draw.Good.Text(shortUnits.Replace(size(change)) + unit)
	}
	return draw.Amber.Text("+" + shortUnits.Replace(size(change)) + unit)
}

// either returns yes if which is set.
func either[T any](which bool, yes, no T) T {
	if which {
		return yes
	}
	return no
}

// naming puts a name after some words, and shortens it so that both fit in width.
func naming(words, name string, width int) string {
	return words + draw.Shorten(name, width-len(words))
}

// sentence makes a sentence of a clause.
func sentence(clause string) string {
	if clause == "" {
		return ""
	}
	first, size := utf8.DecodeRuneInString(clause)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(clause[size:], ".") + "."
}
