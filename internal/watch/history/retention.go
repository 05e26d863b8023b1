package history

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

// DefaultRetention is how long samples are kept in a recording that was never told otherwise.
const DefaultRetention = 7 * units.Day

// The retention is kept with the recording, so that a console does not throw away what watch was told to keep.
const retentionName = "retention"

func storedRetention(dir string) time.Duration {
	text, _ := readRegular(filepath.Join(dir, retentionName)) // what cannot be read does not parse
	retention, err := time.ParseDuration(strings.TrimSpace(string(text)))
	if err != nil || retention <= 0 {
		return DefaultRetention
	}
	return retention
}

// Loss says what a retention that is shorter than a recording's own would delete from it, or "" if nothing.
func Loss(dir string, retention time.Duration) string {
	if retention == 0 || retention >= storedRetention(dir) {
		return ""
	}
	until := time.Now().Add(-retention)
	names, _ := namesIn(dir) // what cannot be listed is not deleted either
	starts := momentsOf(names, segmentSuffix)
	var bytes int64
	for _, start := range starts {
		info, err := os.Stat(filepath.Join(dir, start.name(segmentSuffix)))
		if err == nil && start+segmentSpan <= momentOf(until) {
			bytes += info.Size()
		}
	}
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf("Keeping only %s deletes the history from %s to %s (%s) in %s.", units.Duration(retention),
		starts[0].time().Format(time.DateTime), until.Format(time.DateTime), units.Bytes(bytes), dir)
}
