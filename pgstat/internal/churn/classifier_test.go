package churn

import (
	"fmt"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

func TestFileEventsAreSortedIntoCreateTruncateAndDrop(t *testing.T) {
	// A positive number is a new file, and a negative one a file that is removed.
	for name, c := range map[string]struct {
		events []int
		want   pgstat.Churn
	}{
		"create":                     {[]int{100, 103, 104}, pgstat.Churn{Created: 3}},
		"create, then drop":          {[]int{100, 103, -100, -103}, pgstat.Churn{Created: 2, Dropped: 2}},
		"drop":                       {[]int{-100, -103}, pgstat.Churn{Dropped: 2}},
		"truncate":                   {[]int{200, 201, -100, -103}, pgstat.Churn{Truncated: 2}},
		"remove and make again":      {[]int{-100, 100, -103, 103}, pgstat.Churn{Truncated: 2, Emptied: 2}},
		"truncate twice":             {[]int{200, -100, 201, -200}, pgstat.Churn{Truncated: 2}},
		"create one, drop an older":  {[]int{200, 203, -100, -103}, pgstat.Churn{Created: 2, Dropped: 2}},
		"create one, truncate other": {[]int{200, 203, -100}, pgstat.Churn{Created: 1, Truncated: 1}},
		"index, then make it again":  {[]int{199, 200, 203, -100, -103, -199}, pgstat.Churn{Created: 3, Dropped: 3}},
	} {
		var sorted classifier
		for _, event := range c.events {
			op := fileevents.Created
			if event < 0 {
				op, event = fileevents.Deleted, -event
			}
			sorted.note(5, op, tempfiles.Parse(fmt.Appendf(nil, "t3_%d", event)))
		}
		sorted.note(5, fileevents.Created, tempfiles.Parse([]byte("1"))) // a permanent file is no churn
		if got := sorted.take(); len(got) != 1 || got[files.Slot{Database: 5, Number: 3}] != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
