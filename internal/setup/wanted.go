package setup

import (
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Wanted is what a place should have.
type Wanted struct {
	Disks []Disk
	// LeftAlone stay in the record and the label, but are neither compared nor repaired.
	LeftAlone []Disk
	Roles     []Role
	NoGuard   bool
	NoService bool
}

// A Disk is the RAM disk of one database.
type Disk struct {
	Database
	Path    string
	Limits  safedir.Limits // as stored and as in fstab; zero if nothing tells the size
	Mounted *safedir.Tmpfs // nil if it is not
	MayGrow bool           // its size was a default
}

// LimitsFor returns the limits of a RAM disk of about this size.
func LimitsFor(size int64) safedir.Limits {
	// Half the files of temp tables are empty and the rest take at least a page,
	// so with this many inodes the space runs out first.
	const bytesPerInode = 2 * units.KiB
	page := int64(os.Getpagesize())
	size = (size + page - 1) / page * page
	return safedir.Limits{Size: size, Inodes: size / bytesPerInode}
}

// LiveLimits are the limits to mount the disk with now. They stay above Limits
// while it holds so much that the next INSERT would fail.
func (d Disk) LiveLimits() safedir.Limits {
	tight := func(used, limit, current int64) bool { return limit < current && used+used/10 > limit }
	switch now := d.Mounted; {
	case now == nil:
	case tight(now.Used.Size, d.Limits.Size, now.Size):
		return now.Limits
	case tight(now.Used.Inodes, d.Limits.Inodes, now.Inodes):
		return safedir.Limits{Size: d.Limits.Size, Inodes: now.Inodes}
	}
	return d.Limits
}

// DiskOf returns a database's RAM disk, with the size that it already has, if any, and where that is from.
func (p Place) DiskOf(database Database) (_ Disk, source string) {
	d := Disk{Database: database, Path: p.PathOf(database)}
	d.Mounted = p.tmpfsOn(d.Path)
	size, source := p.knownSize(d)
	stored := p.StoredDatabase(database)
	d.MayGrow = size == 0 || stored != nil && stored.MayGrow
	d.Limits = LimitsFor(size)
	if p.NeedsCreating() {
		d.Mounted = nil // whatever is there must make way
	}
	return d, source
}

func (p Place) knownSize(d Disk) (size int64, source string) {
	stored := p.StoredDatabase(d.Database)
	switch {
	case stored != nil:
		return stored.Size, "as it is set up"
	case d.Mounted != nil:
		return d.Mounted.Size, "as it is mounted now"
	case p.Stored == nil && p.sizeInFstab(d.Path) > 0:
		return p.sizeInFstab(d.Path), "as fstab has it"
	case p.IsLabelled(d.Database):
		return p.label().Sizes[d.OID], "as it is set up on the primary"
	case p.Stored == nil: // pg_upgrade or a restore may have left a line
		return p.sizeInFstab(p.RAMDiskPaths()...), "as fstab has it"
	}
	return 0, ""
}

// IsSetUp reports whether the record, the label, fstab or a mount gives a database a RAM disk here.
func (p Place) IsSetUp(d Database) bool {
	return p.StoredDatabase(d) != nil || p.IsLabelled(d) || slices.Contains(p.RAMDiskPaths(), p.PathOf(d))
}

// AllDisks includes those that are left alone, in the order of their names.
func (w Wanted) AllDisks() []Disk {
	all := slices.Concat(w.Disks, w.LeftAlone)
	slices.SortFunc(all, func(a, b Disk) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// RecordOf returns the stored setup, brought up to date with what is wanted.
func (p Place) RecordOf(w Wanted) state.Setup {
	record := state.Setup{FormerSetting: string(p.Setting.AfterReload.Without(p.Name))}
	if p.Stored != nil {
		record = *p.Stored
	}
	record.Name, record.Location, record.Roles, record.NoGuard = p.Name, p.Location, w.RoleNames(), w.NoGuard
	record.DataDir, record.ServerUID, record.Port = p.Process.DataDir, p.Process.UID, p.Process.Port
	record.SystemID, record.SocketDir, record.NoService = p.SystemID, p.Process.SocketDir, w.NoService
	record.Logins, record.Databases = p.Logins(), nil
	for _, d := range w.AllDisks() {
		record.Databases = append(record.Databases, state.Database{
			Name: d.Name, MountPath: d.Path, Size: d.Limits.Size, Inodes: d.Limits.Inodes, MayGrow: d.MayGrow,
		})
	}
	return record
}

// Logins are whom ALTER ROLE or ALTER DATABASE has given the tablespace. Their
// sessions keep it until they end, and once the setting is reset the server
// shows no trace of that. So the record remembers them.
func (p Place) Logins() (logins []state.Login) {
	if p.Stored != nil {
		logins = slices.Clone(p.Stored.Logins)
	}
	for _, o := range p.Setting.OverridesNaming(p.Name) {
		known := lists.Find(logins, func(l state.Login) bool { return l.Database == o.Database && l.Role == o.Role })
		if known != nil {
			known.Until = time.Time{}
		} else {
			logins = append(logins, state.Login{Database: o.Database, Role: o.Role})
		}
	}
	return logins
}

// DatabaseNames are those of the disks.
func (w Wanted) DatabaseNames() []string {
	return lists.Map(w.Disks, func(d Disk) string { return d.Name })
}

// RoleNames are those of the roles.
func (w Wanted) RoleNames() []string {
	return lists.Map(w.Roles, func(r Role) string { return r.Name })
}
