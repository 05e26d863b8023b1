package nagios

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// A Threshold is the ranges that make a figure a warning, and critical.
type Threshold struct{ Warning, Critical Range }

func (t Threshold) judge(value float64) State {
	switch {
	case t.Critical.alerts(value):
		return Critical
	case t.Warning.alerts(value):
		return Warning
	}
	return OK
}

// A Range alerts on what lies outside it, or with inside on what lies in it. Its ends belong to it. The zero value never alerts.
type Range struct {
	low, high   float64
	set, inside bool
}

// Above is the range that a plain number stands for. Zero means none.
func Above(limit float64) Range { return Range{high: limit, set: limit > 0} }

// Limit returns the number, if the range is one from [Above].
func (r Range) Limit() (float64, bool) {
	return r.high, r.set && r == Above(r.high) && !math.IsInf(r.high, 1)
}

func (r Range) alerts(value float64) bool {
	return r.set && r.inside == (r.low <= value && value <= r.high)
}

// ParseRange reads the Monitoring Plugins' forms: 10, 10:, ~:10, 10:20 and @10:20. It reads each end with figure.
func ParseRange(text string, figure func(string) (float64, error)) (r Range, err error) {
	text, r.inside = strings.CutPrefix(strings.TrimSpace(text), "@")
	lowText, highText, twoEnds := strings.Cut(text, ":")
	if !twoEnds {
		lowText, highText = "", text
	}
	end := func(text string, ifEmpty float64) (value float64) {
		text = strings.TrimSpace(text)
		switch {
		case text == "" && twoEnds:
			return ifEmpty
		case text != "0" && err == nil:
			value, err = figure(text)
		}
		return value
	}
	r.low = math.Inf(-1)
	if lowText != "~" {
		r.low = 0
		if twoEnds {
			r.low = end(lowText, 0)
		}
	}
	r.high = end(highText, math.Inf(1))
	r.set = twoEnds || r.inside || r.high > 0
	if err == nil && r.low > r.high {
		err = errors.New("the start of the range is above its end: swap them")
	}
	return r, err
}

// String is the range as performance data has it.
func (r Range) String() string {
	if limit, plain := r.Limit(); plain {
		return number(limit)
	}
	if !r.set {
		return ""
	}
	text := strings.NewReplacer("-Inf", "~", "+Inf", "").Replace(number(r.low) + ":" + number(r.high))
	if r.inside {
		return "@" + text
	}
	return text
}

func number(n float64) string { return strconv.FormatFloat(math.Round(n*100)/100, 'f', -1, 64) }
