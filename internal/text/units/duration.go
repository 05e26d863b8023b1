package units

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is 24 hours.
const Day = 24 * time.Hour

var (
	durationTerm  = regexp.MustCompile(`^\s*(\d*[.,]?\d+|an?\s)\s*([a-z]+)`)
	capitalM      = regexp.MustCompile(`^\s*[\d.,]+\s*M\s*$`)
	thousands     = regexp.MustCompile(`(?i)[1-9]\d*(,\d{3}\s*[a-z]|\.\d{3}\s*(mi|m\b|[hdw]))`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": Day, "day": Day, "w": 7 * Day, "week": 7 * Day,
	}
)

// ParseDuration reads a length of time such as "500ms", "1h30m", "2 hours" or "7d".
func ParseDuration(text string) (time.Duration, error) {
	const longest, longestText = 3650 * Day, 64
	if capitalM.MatchString(text) {
		return 0, errors.New("the letter M could mean minutes or months: write it like 6min or 180d")
	}
	if thousands.MatchString(text) {
		return 0, errors.New("three digits after a comma or a point could be thousands or a fraction: write it like 1000d or 1.5d")
	}
	var total float64
	for rest := strings.ToLower(text); ; {
		match := durationTerm.FindStringSubmatch(rest)
		if match == nil || len(text) > longestText || unitOfTime(match[2]) == 0 {
			return 0, errors.New("write a length of time like 30s, 90m, 12h or 7d")
		}
		number, err := strconv.ParseFloat(strings.Replace(match[1], ",", ".", 1), 64)
		if err != nil {
			number = 1 // "an hour"
		}
		if total += number * float64(unitOfTime(match[2])); total > float64(longest) {
			return 0, errors.New("that is over the limit of ten years")
		}
		if rest = strings.TrimSpace(rest[len(match[0]):]); rest == "" {
			return time.Duration(total), nil
		}
	}
}

func unitOfTime(word string) time.Duration {
	if unit, ok := durationUnits[word]; ok {
		return unit
	}
	return durationUnits[strings.TrimSuffix(word, "s")]
}
