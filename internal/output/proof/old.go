package proof

import (
	"fmt"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

// OldTotals are what earlier releases counted for a database, with its temp tables on disk and in RAM.
type OldTotals struct {
	Name      string
	Disk, RAM Tally
}

// A Tally adds up the seconds in which a database had churn. Written is known for only WrittenFor of the relations.
type Tally struct {
	Until                                                time.Time
	Seconds, Relations, CPU, Waited, Written, WrittenFor float64
}

func (o OldTotals) row() Row {
	return Row{
		Database: o.Name, Change: RAMDisk, At: o.RAM.Until.Add(-time.Duration(o.RAM.Seconds * float64(time.Second))), Verdict: CannotTell,
		Reason: fmt.Sprintf("An earlier release kept only totals, which give no range. On disk, %s. In RAM, %s.",
			o.Disk.words(), o.RAM.words()),
	}
}

func (t Tally) words() string {
	if t.Relations == 0 {
		return "no work was seen"
	}
	words := fmt.Sprintf("1,000 temp relations took %.2f s of CPU and %.2f s of waits", 1000*t.CPU/t.Relations, 1000*t.Waited/t.Relations)
	if t.WrittenFor > 0 {
		words += ", and wrote " + units.Bytes(int64(1000*t.Written/t.WrittenFor))
	}
	return words
}
