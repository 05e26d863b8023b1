package main

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

// fewM is a number of minutes that is too small for history, and just right as months.
var fewM = regexp.MustCompile(`^\s*(\d|1\d|2[0-4])\s*m\s*$`)

// checkMayDelete lets such a length stand for minutes only as long as it deletes nothing.
func checkMayDelete(keep string) error {
	if fewM.MatchString(keep) {
		return usageError(fmt.Errorf("--keep %q would delete history, and m could mean minutes or months: write it like 6min or 180d", keep))
	}
	return nil
}

func parseRetention(text string) (time.Duration, error) {
	retention, err := units.ParseDuration(text)
	if err == nil && retention < time.Minute {
		err = errors.New("that is too short: keep a minute at least")
	}
	return retention, err
}
