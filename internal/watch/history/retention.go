package history

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Loss says what a retention that is shorter than a recording's own would delete from it, or "" if nothing.
func Loss(dir string, retention time.Duration) string {
	w := &writer{}
	var err error
	if w.dir, err = safedir.Open(dir); err != nil {
		return ""
	}
	defer w.close()
	if retention == 0 || retention >= w.storedRetention() {
		return ""
	}
	until := time.Now().Add(-retention)
	starts, _ := segmentsIn(dir) // what cannot be listed is not deleted either
	var bytes int64
	for _, start := range starts {
		if info, err := os.Stat(filepath.Join(dir, start.name(segmentSuffix))); err == nil && start+segmentSpan <= momentOf(until) {
			bytes += info.Size()
		}
	}
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf("Keeping only %s deletes the history from %s to %s (%s) in %s.", units.Duration(retention),
		starts[0].time().Format(time.DateTime), until.Format(time.DateTime), units.Bytes(bytes), dir)
}
