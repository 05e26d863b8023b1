package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/pgtempest/pgtempest/internal/output/nagios"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A threshold is a flag that takes a figure in some unit, or a range of them.
type threshold struct {
	value *nagios.Range
	unit  string
	parse func(string) (float64, error)
}

func (t threshold) String() string { return cmp.Or(t.value.String(), "0") }
func (t threshold) Type() string   { return t.unit }

func (t threshold) Set(text string) (err error) {
	*t.value, err = nagios.ParseRange(text, t.parse)
	limit, plain := t.value.Limit()
	if err == nil && plain && t.unit == "percent" && limit >= 100 {
		err = errors.New("a RAM disk cannot be fuller than that: " + percentExample)
	}
	return err
}

const percentExample = "write a percentage below 100, like 80 or 80%"

func parsePercent(text string) (float64, error) {
	percent, err := units.ParseNumber(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")))
	if err != nil || percent > 100 {
		return 0, errors.New(percentExample)
	}
	return percent, nil
}

func parseBytes(text string) (float64, error) {
	if strings.Contains(text, "%") {
		return 0, errors.New("write a size like 512M or 2G")
	}
	size, err := units.ParseSize(text, 0)
	return float64(size), err
}
