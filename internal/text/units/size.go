// Package units reads sizes as people type them, and writes sizes, counts and
// durations as people read them.
package units

import (
	"fmt"
	"math"
	"regexp"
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
	sizeExamples = "write it like 512M, 1.5G or 25%"
)

var (
	sizePattern = regexp.MustCompile(`^(` + number + `) ?(%|b|[kmgt](?:i?b|i)?)?$`)
	multipliers = map[byte]int64{'b': 1, 'k': KiB, 'm': MiB, 'g': GiB, 't': TiB}
)

// ParseSize reads a size such as "1G", "1 GiB", "1,5g" or "25%". A percentage
// is taken of memory, and rounded down to whole MiB.
func ParseSize(text string, memory int64) (int64, error) {
	if len(text) > longestInput {
		return 0, fmt.Errorf("the size is longer than %d characters: %s", longestInput, sizeExamples)
	}
	match := sizePattern.FindStringSubmatch(tidy(text))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size: %s", text, sizeExamples)
	}
	digits, unit := match[1], match[2]
	if unit == "" {
		return 0, fmt.Errorf("size %s has no unit, so it is ambiguous: write %[1]sM or %[1]sG", digits)
	}
	amount, err := ParseNumber(digits)
	if err != nil {
		return 0, err
	}

	bytes := amount * float64(multipliers[unit[0]])
	if unit == "%" {
		if amount > 100 {
			return 0, fmt.Errorf("%q is more than all memory: choose a smaller share", text)
		}
		bytes = amount / 100 * float64(memory)
		if bytes > float64(MiB) {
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
