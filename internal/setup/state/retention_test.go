package state

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheJournalAndTheBackupsStayBounded(t *testing.T) {
	d := Dir(t.TempDir())
	var first string
	for i := range 3*largestJournal>>19 + 1 {
		path, err := d.Backup("fstab", "content")
		first = cmp.Or(first, path)
		if err == nil {
			err = d.Append(Event{Title: fmt.Sprint(i), Detail: strings.Repeat("x", 1<<19-200)})
		}
		events, _ := d.Tail(2)
		if err != nil || i > 0 && (len(events) != 2 || events[1].Title != fmt.Sprint(i)) {
			t.Fatalf("after event %d the tail has %d: %v", i, len(events), err)
		}
	}
	copies, _ := filepath.Glob(string(d) + "/fstab.*") // the pattern is valid
	if len(copies) != 21 || copies[0] != first {
		t.Errorf("there are %d copies, from %s", len(copies), copies[0])
	}
	for _, name := range []string{journalName, olderJournalName} {
		info, err := os.Stat(filepath.Join(string(d), name))
		if err != nil || info.Size() > largestJournal+1<<19 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}
