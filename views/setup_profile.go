package views

import (
	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// The wizard shows the file system's share of the CPU before setup and after it. No stage waits for a profile.

func (w *setupPane) sampleForWizard() {
	if w.ramDiskCount() == 0 {
		w.sampleUnlessRecent(w.profiler.onDisk)
	}
}

// mostToSave is empty once there is a RAM disk.
func (w *setupPane) mostToSave(width int) draw.Block {
	var block draw.Block
	switch p := w.profiler; {
	case w.ramDiskCount() != 0:
		return nil
	case p.running:
		block = draw.Faint.Wrap(samplingNow+" You need not wait.", width)
	case p.latest == nil:
		return nil
	case p.latest.problem() != "":
		block = draw.Faint.Wrap("The file system's share of the CPU is unknown: "+p.latest.problem()+".", width)
	case p.onDisk != nil:
		block = draw.Strong.Wrap("The file system takes "+profile.Percent(p.onDisk.Shares[cpuprofile.FileSystem])+
			" of the server's CPU: this is the most that a RAM disk can save you. Waits for the disk are not in this figure.", width)
	}
	return append(block, nil)
}

// samplingNote says why the shares of the CPU may not be the final ones.
func (w *setupPane) samplingNote(width int) draw.Block {
	switch p := w.profiler; {
	case p.running:
		return draw.Faint.Wrap(samplingNow, width)
	case p.latest == nil:
	case p.latest.problem() != "":
		return draw.Faint.Wrap("The last profile has no shares: "+p.latest.problem()+".", width)
	case w.ramDiskCount() > 0 && movedFiles(&w.Snapshot).OnDisk > 0:
		return draw.Faint.Wrap("Some temp tables are still on disk. Press p when they have moved.", width)
	}
	return nil
}
