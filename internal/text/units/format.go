package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Bytes writes a size in at most eight characters: "798 MiB", "1.2 GiB".
func Bytes(n int64) string {
	value, unit := float64(n), "B"
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"} {
		if math.Abs(value) < 1023.5 {
			break
		}
		value, unit = value/1024, larger
	}
	return Figure(value) + " " + unit
}

// Figure writes a measured number, with a decimal only where it matters.
func Figure(value float64) string {
	if math.Abs(value) >= 9.95 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
}

// PluralFigure is [Plural] for a measured number: "1 file", "0.5 files".
func PluralFigure(value float64, noun string) string {
	if Figure(value) != "1" {
		noun += "s"
	}
	return Figure(value) + " " + noun
}

// Count groups the digits of a number in threes: "212,408".
func Count(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// Plural counts a regular noun: "1 session", "1,204 files".
func Plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Duration writes a length of time in its largest useful unit: "42s", "12m", "5h".
func Duration(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*Day:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/Day)
}

// Share returns part divided by whole, or zero if whole is not positive.
func Share(part, whole int64) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// Percent writes a share: "78%".
func Percent(share float64) string { return Count(int64(math.Round(100*share))) + "%" }

// Version writes a server_version_num: "17.10".
func Version(num int) string { return fmt.Sprintf("%d.%d", num/10000, num%10000) }
