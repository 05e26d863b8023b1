package history

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// An onset is a moment at which a finding began. Their file has one on each line.
const onsetsSuffix = ".onsets"

type alarm struct {
	id, database string
	severity     int
}

// An onsetFinder tells when a warning or worse begins, or gets worse. One that
// comes back within a minute does not count as new.
type onsetFinder map[alarm]moment

func (seen onsetFinder) begins(findings []finding, now moment) (begins bool) {
	const warning = 1
	for _, finding := range findings {
		for severity := warning; severity <= finding.Severity; severity++ {
			key := alarm{finding.ID, finding.Database, severity}
			begins = begins || now-seen[key] > minute
			seen[key] = now
		}
	}
	return begins
}

// NextFinding returns the first time after the given one at which a warning or worse began.
func (r *Recording) NextFinding(after time.Time) (time.Time, bool) {
	for _, start := range r.withOnsets[max(0, lastAtOrBefore(r.withOnsets, momentOf(after))):] {
		for _, onset := range r.onsets(start) {
			if onset > momentOf(after) {
				return onset.time(), true
			}
		}
	}
	return time.Time{}, false
}

// PreviousFinding is [Recording.NextFinding], looking back.
func (r *Recording) PreviousFinding(before time.Time) (time.Time, bool) {
	for _, start := range slices.Backward(r.withOnsets[:lastAtOrBefore(r.withOnsets, momentOf(before))+1]) {
		for _, onset := range slices.Backward(r.onsets(start)) {
			if onset < momentOf(before) {
				return onset.time(), true
			}
		}
	}
	return time.Time{}, false
}

func (r *Recording) onsets(start moment) []moment {
	content, _ := os.ReadFile(filepath.Join(r.dir, start.name(onsetsSuffix))) // it may have expired
	return slices.DeleteFunc(momentsOf(strings.Fields(string(content)), ""), func(onset moment) bool {
		return onset < r.first || onset > r.last
	})
}
