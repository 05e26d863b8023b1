package autogrow

import (
	"context"
	"fmt"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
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

func (c Ceiling) isPercentage() bool { return strings.Contains(string(c), "%") }

// bytes returns a valid ceiling in whole MiB.
func (c Ceiling) bytes(totalMemory int64) int64 {
	size, _ := units.ParseSize(string(c), totalMemory) // zero for a percentage of no memory
	return size / units.MiB * units.MiB
}

func readMemory(server postmaster.Process) (memory.Reading, error) {
	return memory.Of(context.Background(), server)
}
