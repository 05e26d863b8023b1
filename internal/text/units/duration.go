package units

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

// Day is 24 hours.
const Day = 24 * time.Hour

var (
	durationTerm  = regexp.MustCompile(`^\s*(` + number + `|an?\s)\s*([a-z]+)`)
	capitalM      = regexp.MustCompile(`^\s*[\d.,]+\s*M\s*$`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": Day, "day": Day, "w": 7 * Day, "week": 7 * Day,
	}
)

// ParseDuration reads a length of time such as "500ms", "1h30m", "2 hours" or "7d".
func ParseDuration(text string) (time.Duration, error) {
	const longest = 3650 * Day
	if capitalM.MatchString(text) {
		return 0, errors.New("the letter M could mean minutes or months: write it like 6min or 180d")
	}
	var total float64
	for rest := strings.ToLower(text); ; {
		match := durationTerm.FindStringSubmatch(rest)
		if match == nil || len(text) > longestInput || unitOfTime(match[2]) == 0 {
			return 0, errors.New("write a length of time like 30s, 90m, 12h or 7d")
		}
		amount, err := ParseNumber(match[1])
		if strings.HasPrefix(match[1], "a") { // "an hour"
			amount = 1
		} else if err != nil {
			return 0, err
		}
		total += amount * float64(unitOfTime(match[2]))
		if total > float64(longest) {
			return 0, errors.New("that is over the limit of ten years")
		}
		rest = strings.TrimSpace(rest[len(match[0]):])
		if rest == "" {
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
