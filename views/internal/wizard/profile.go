package wizard

import (
	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The wizard shows the file system's share of the CPU before setup and after it. No stage waits for a profile.

func (w *Wizard) sampleForWizard() {
	if w.RAMDiskCount() == 0 {
		w.SampleUnlessRecent(w.Profiler.OnDisk)
	}
}

// mostToSave is empty once there is a RAM disk.
func (w *Wizard) mostToSave(width int) draw.Block {
	var block draw.Block
	switch p := w.Profiler; {
	case w.RAMDiskCount() != 0:
		return nil
	case p.Running:
		block = draw.Faint.Wrap(scene.SamplingNow+" You need not wait.", width)
	case p.Latest == nil:
		return nil
	case p.Latest.Problem() != "":
		block = draw.Faint.Wrap("The file system's share of the CPU is unknown: "+p.Latest.Problem()+".", width)
	case p.OnDisk != nil:
		block = draw.Strong.Wrap("The file system takes "+profile.Percent(p.OnDisk.Shares[cpuprofile.FileSystem])+
			" of the server's CPU. A RAM disk saves at most that much CPU. It can also save time that is spent waiting for the disk.", width)
	}
	return append(block, nil)
}

// samplingNote says why the shares of the CPU may not be the final ones.
func (w *Wizard) samplingNote(width int) draw.Block {
	switch p := w.Profiler; {
	case p.Running:
		return draw.Faint.Wrap(scene.SamplingNow, width)
	case p.Latest == nil:
	case p.Latest.Problem() != "":
		return draw.Faint.Wrap("The last profile could not split the CPU: "+p.Latest.Problem()+".", width)
	case w.RAMDiskCount() > 0 && movedFiles(&w.Snapshot).OnDisk > 0:
		return draw.Faint.Wrap("Some temp tables are still on disk. Press p when they have moved.", width)
	}
	return nil
}
