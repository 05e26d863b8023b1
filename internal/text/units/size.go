// Package units reads sizes as people type them, and writes sizes, counts and
// durations as people read them.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Sizes are binary whatever their spelling, as in postgresql.conf and mount(8).
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const (
	largestSize  = 1024 * TiB
	longestInput = 64
	sizeExamples = "write it like 512M, 1.5G or 25%"
)

var (
	sizePattern = regexp.MustCompile(`^(\d+(?:[.,]\d+)?|[.,]\d+)\s?(%|b|[kmgt](?:i?b|i)?)?$`)
	// "1,024M" is a thousand megabytes in London and one in Paris.
	groupedPattern = regexp.MustCompile(`^[1-9]\d{0,2},\d{3}$`)
	multipliers    = map[byte]int64{'b': 1, 'k': KiB, 'm': MiB, 'g': GiB, 't': TiB}
)

// ParseSize reads a size such as "1G", "1 GiB", "1,5g" or "25%". A percentage
// is taken of memory, and rounded down to whole MiB.
func ParseSize(text string, memory int64) (int64, error) {
	if len(text) > longestInput {
		return 0, fmt.Errorf("the size is longer than %d characters: %s", longestInput, sizeExamples)
	}
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), " ")))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size: %s", text, sizeExamples)
	}
	digits, unit := match[1], match[2]
	if unit == "" {
		return 0, fmt.Errorf("size %s has no unit, so it is ambiguous: write %[1]sM or %[1]sG", digits)
	}
	if groupedPattern.MatchString(digits) {
		return 0, fmt.Errorf("the comma in %q is ambiguous: leave it out, or use a point for a fraction", text)
	}
	number, err := strconv.ParseFloat(strings.Replace(digits, ",", ".", 1), 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a size: %s", text, sizeExamples)
	}

	bytes := number * float64(multipliers[unit[0]])
	if unit == "%" {
		if number > 100 {
			return 0, fmt.Errorf("%q is more than all memory: choose a smaller share", text)
		}
		if bytes = number / 100 * float64(memory); bytes > float64(MiB) {
			bytes -= math.Mod(bytes, float64(MiB))
		}
	}
	switch {
	case bytes < 1:
		return 0, fmt.Errorf("size %q is nothing at all: %s", text, sizeExamples)
	case bytes > float64(largestSize):
		return 0, fmt.Errorf("size %q is over the limit of %s: check its unit", text, Bytes(largestSize))
	}
	return int64(math.Round(bytes)), nil
}
