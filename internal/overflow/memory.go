package overflow

import (
	"github.com/shirou/gopsutil/v3/mem"

	"github.com/pgtempest/pgtempest/internal/postmaster"
	"github.com/pgtempest/pgtempest/internal/units"
)

// spare is memory that RAM disks may take, and the reserve that they may not.
type spare struct{ room, reserve int64 }

// spareIn keeps back a tenth of a memory: a full RAM disk fails statements, but
// a full memory has the server killed.
func spareIn(memory postmaster.MemoryLimit) spare {
	reserve := min(memory.Bytes/10, 4*units.GiB)
	return spare{max(0, memory.Available-reserve), reserve}
}

// spareFor heeds the host, and the cgroup of the server if it runs.
func spareFor(server postmaster.Process) (spare, error) {
	host, err := mem.VirtualMemory()
	if err != nil {
		return spare{}, err
	}
	least := spareIn(postmaster.MemoryLimit{Bytes: int64(host.Total), Available: int64(host.Available)})
	if server.PID != 0 {
		if limit, ok := server.MemoryLimit(); ok && spareIn(limit).room < least.room {
			least = spareIn(limit)
		}
	}
	return least, nil
}
