package units

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	longestInput = 64
	number       = `\d*[.,]?\d+`
)

var (
	numberPattern = regexp.MustCompile(`^` + number + `$`)
	// "1,024" is a thousand in London and one in Berlin, and "1.024" is the other way round.
	ambiguousPattern = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
	groupedPattern   = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}([.,_' ]\d{3})+)$`)
	countPattern     = regexp.MustCompile(`^(.*?) ?(k?)$`)
)

// ParseNumber reads a number that is not negative, with a point or a comma before its fraction.
func ParseNumber(text string) (float64, error) {
	if ambiguousPattern.MatchString(text) {
		whole, fraction := text[:len(text)-4], text[len(text)-3:]
		return 0, fmt.Errorf("%s is ambiguous, since its comma or point could mark thousands or a fraction: write %s%s or %[2]s.%[3]s0",
			text, whole, fraction)
	}
	if len(text) > longestInput || !numberPattern.MatchString(text) {
		return 0, fmt.Errorf("%.64q is not a number", text)
	}
	return strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
}

// ParseCount reads a whole number such as "100000", "100,000", "100k" or "1.5k".
func ParseCount(text string) (float64, error) {
	match := countPattern.FindStringSubmatch(tidy(text))
	digits, inThousands := match[1], match[2] != ""
	switch {
	case inThousands && numberPattern.MatchString(digits):
		thousands, err := ParseNumber(digits)
		return float64(int64(1000*thousands + 0.5)), err
	case !inThousands && groupedPattern.MatchString(digits):
		return ParseNumber(strings.NewReplacer(".", "", ",", "", "_", "", "'", "", " ", "").Replace(digits))
	}
	return 0, errors.New("write a whole number, like 100000 or 100k")
}

// tidy makes lower case, and one space of any run of blanks.
func tidy(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), " ")) }
