package main

import (
	"errors"
	"strings"
	"time"
)

// seconds is a duration flag that, like top's delay, takes a bare number as seconds.
type seconds time.Duration

func (s *seconds) String() string { return time.Duration(*s).String() }
func (s *seconds) Type() string   { return "duration" }

func (s *seconds) Set(text string) error {
	text = strings.NewReplacer(" ", "", ",", ".", "min", "m", "sec", "s").Replace(strings.ToLower(text))
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d < 0 {
		return errors.New("write a length of time like 500ms, 2s or 5m")
	}
	*s = seconds(d)
	return nil
}
