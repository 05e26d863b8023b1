package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

// seconds is a duration flag that, like top's delay, takes a bare number as seconds.
type seconds time.Duration

func (s *seconds) String() string { return time.Duration(*s).String() }
func (s *seconds) Type() string   { return "duration" }

func (s *seconds) Set(text string) error {
	if _, err := strconv.ParseFloat(strings.Replace(strings.TrimSpace(text), ",", ".", 1), 64); err == nil {
		text += "s"
	}
	d, err := units.ParseDuration(text)
	*s = seconds(d)
	return err
}
