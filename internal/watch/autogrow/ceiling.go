package autogrow

import (
	"context"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A Ceiling is the most that each RAM disk may grow to, as it was typed: "8G" or "25%".
// A percentage is of the memory that the disk's server may use, which is known only once that runs.
type Ceiling string

// Validate returns what is wrong with the ceiling on any server of this host.
func (c Ceiling) Validate() error {
	host, err := readMemory(postmaster.Process{})
	if err != nil {
		return err
	}
	size, err := units.ParseSize(string(c), host.Total)
	if err == nil && size < units.MiB {
		err = fmt.Errorf("%s is too small for a RAM disk: check its unit", units.Bytes(size))
	}
	return err
}

// of returns the ceiling of one disk in whole MiB, and whether all disks share it.
// Where no ceiling was typed, a size that the operator gave is a limit.
func (c Ceiling) of(database state.Database, totalMemory int64) (size int64, shared bool) {
	switch {
	case c != "":
		size, _ = units.ParseSize(string(c), totalMemory) // zero for a percentage of no memory
	case database.MayGrow:
		size, shared = protection.SharedCeiling(totalMemory), true
	}
	return size / units.MiB * units.MiB, shared
}

func readMemory(server postmaster.Process) (memory.Reading, error) {
	return memory.Of(context.Background(), server)
}
