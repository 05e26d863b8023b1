package setup

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/selinux"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// A Kind is one way in which a setup can differ from what is wanted. Setup has
// a repair for each kind but the last two, and plans no step without one.
type Kind int

// The kinds, in the order of their repairs.
const (
	Unprotected Kind = iota
	NoSELinuxRule
	WrongLocation
	WrongSELinuxLabel
	StaleRAMDisk
	NoTablespace
	WrongDirectory
	WrongGuard
	NotMounted
	WrongFstabLine
	WrongMountOptions
	NotGranted
	WrongSetting
	DetourLeft
	WrongLabel
	OldLocation
	Unfinished
	WrongRecord
	NeedsAPerson
	SharedLocation

	// Kinds is how many there are.
	Kinds
)

// A Weight is how much a gap matters.
type Weight int

// The weights.
const (
	Serious  Weight = iota // it keeps temp tables from RAM, or endangers data or a boot
	Minor                  // all works, but setup would bring it up to date
	Harmless               // watch did it on purpose, as when it grows a RAM disk, so doctor keeps quiet
)

// A Gap is one difference.
type Gap struct {
	Kind   Kind
	Weight Weight
	// Problem is a short clause. Detail names the object, and says what follows from it.
	Problem, Detail string
	// Next is what a person must do, if setup has no repair.
	Next string

	// Those of these that the kind is about.
	Path   string
	Disk   *Disk
	Role   *Role
	Found  guard.State
	Module selinux.Module
}

// Gaps are all the differences of one place.
type Gaps []Gap

// Of returns those of some kinds.
func (g Gaps) Of(kinds ...Kind) Gaps {
	return slices.DeleteFunc(slices.Clone(g), func(gap Gap) bool { return !slices.Contains(kinds, gap.Kind) })
}

// Paths are those that the gaps are about.
func (g Gaps) Paths() []string { return lists.Map(g, func(gap Gap) string { return gap.Path }) }

// Disks are those that the gaps are about, each once.
func (g Gaps) Disks() (disks []Disk) {
	for _, gap := range g {
		if gap.Disk != nil && !slices.Contains(disks, *gap.Disk) {
			disks = append(disks, *gap.Disk)
		}
	}
	return disks
}
