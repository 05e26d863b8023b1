package setup

import (
	"slices"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A scene is a setup that is as it should be, until a case spoils it.
type scene struct {
	comparison
	disk     Disk
	triggers triggers
}

func newScene() *scene {
	const path = "/srv/temp/PG_15_202209061/16384"
	o := observedIn("/srv/data")
	o.Mounts = append(o.Mounts, mounts.Table{{Mountpoint: path, FSType: "tmpfs", Options: "rw", VFSOptions: "rw"}}...)
	o.Tablespaces = []Tablespace{{OID: 7, Name: DefaultName, Location: "/srv/temp"}}
	o.Setting = routing.Setting{InForce: DefaultName, AfterReload: DefaultName}
	limits := LimitsFor(16 * units.MiB)
	s := &scene{triggers: triggers{guard: guard.Current, detour: guard.Absent}}
	s.disk = Disk{Database: Database{Name: "erp"}, Path: path, Limits: limits, Mounted: &safedir.Tmpfs{Limits: limits, HasFlags: true}}
	s.Place = o.PlaceAt("/srv/temp", "")
	s.wanted = Wanted{Disks: []Disk{s.disk}, Roles: []Role{{Name: Everybody, Granted: []uint32{7}}}}
	return s
}

// compare leaves out the directories, which do not exist.
func (s *scene) compare() Gaps {
	s.compareMount(&s.disk)
	s.compareTriggers(&s.disk, s.triggers)
	s.compareUse()
	return slices.DeleteFunc(s.gaps, func(gap Gap) bool { return gap.Kind == WrongDirectory })
}

func TestEachDifferenceIsOneGap(t *testing.T) {
	if gaps := newScene().compare(); len(gaps) > 0 {
		t.Fatalf("a sound setup has gaps: %+v", gaps)
	}
	for _, c := range []struct {
		says   string
		kind   Kind
		weight Weight
		spoil  func(*scene)
	}{
		{"not mounted", NotMounted, Serious, func(s *scene) { s.disk.Mounted = nil }},
		{"another mount", NeedsAPerson, Serious, func(s *scene) { s.Mounts[1].FSType = "xfs" }},
		{"no limit", NeedsAPerson, Serious, func(s *scene) { s.disk.Mounted.Size = 0 }},
		{"read-only", WrongMountOptions, Serious, func(s *scene) { s.Mounts[1].VFSOptions = "ro" }},
		{"shrunk", WrongMountOptions, Serious, func(s *scene) { s.disk.Mounted.Size /= 2 }},
		{"too few inodes", WrongMountOptions, Serious, func(s *scene) { s.disk.Mounted.Inodes-- }},
		{"mount options", WrongMountOptions, Minor, func(s *scene) { s.disk.Mounted.HasFlags = false }},
		{"grown", WrongMountOptions, Harmless, func(s *scene) { s.disk.Mounted.Size *= 2 }},
		{"missing or damaged", WrongGuard, Serious, func(s *scene) { s.triggers.guard = guard.Damaged }},
		{"a guard is left", WrongGuard, Minor, func(s *scene) { s.wanted.NoGuard = true }},
		{"lost its grant", NotGranted, Serious, func(s *scene) { s.wanted.Roles[0].Granted = nil }},
		{"next reload", WrongSetting, Serious, func(s *scene) { s.Setting.AfterReload = "" }},
		{"alone", WrongSetting, Serious, func(s *scene) { s.Setting.InForce = "temp_ram, ssd" }},
		{"overridden", WrongSetting, Serious, func(s *scene) { s.Setting.Overrides = []routing.Override{{Database: "erp"}} }},
	} {
		s := newScene()
		c.spoil(s)
		gaps := s.compare()
		if len(gaps) != 1 || gaps[0].Kind != c.kind || gaps[0].Weight != c.weight || !strings.Contains(gaps[0].Problem, c.says) {
			t.Errorf("%s: got %+v", c.says, gaps)
		}
	}
}

func TestGrownDiskThatHoldsTooMuchIsLeftAsItIs(t *testing.T) {
	s := newScene()
	s.disk.Mounted.Size, s.disk.Mounted.Used.Size = 32*units.MiB, 15*units.MiB
	if gaps := s.compare(); len(gaps) > 0 {
		t.Errorf("got %+v", gaps)
	}
}
