package setup

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// Gaps compares a place with what is wanted. With an error, some gaps may be missing.
func (c *Checker) Gaps(ctx context.Context, p Place, w Wanted) (_ Gaps, err error) {
	found := comparison{Place: p, wanted: w}
	if sharer := p.Sharer(); sharer != nil {
		found.add(Gap{Kind: SharedLocation, Next: "Now " + StopSharing + "."}, "another server uses the tablespace's directory", "%s", sharer)
		return found.gaps, nil
	}
	if p.Stored == nil && p.Record() != nil {
		found.add(Gap{Kind: NeedsAPerson, Next: "Once no session uses it, unmount its RAM disks, remove their fstab lines, and drop it."},
			"a second tablespace has a RAM disk", "tablespace %s in %s is no part of this server's setup in %s", p.Name, p.Location,
			p.Record().Location)
		return found.gaps, nil
	}
	found.compareRun()
	found.compareTablespace()
	found.compareLocation()
	err = cmp.Or(found.compareOtherMounts(ctx), found.compareSELinux(ctx))
	for i := range w.Disks {
		d := &w.Disks[i]
		found.compareMount(d)
		if p.Fstab.Path != "" {
			found.compareFstab(d)
		}
		if !p.Standby { // a standby gets these from its primary
			installed, unread := c.triggersIn(ctx, p, d.Database)
			found.compareTriggers(d, installed)
			err = cmp.Or(err, unread)
		}
	}
	found.compareUse()
	found.compareRecord()
	found.compareService()
	slices.SortStableFunc(found.gaps, func(a, b Gap) int { return cmp.Compare(a.Weight, b.Weight) })
	return found.gaps, err
}

type comparison struct {
	Place
	wanted Wanted
	gaps   Gaps
}

func (c *comparison) add(gap Gap, problem, detail string, args ...any) {
	gap.Problem, gap.Detail = problem, fmt.Sprintf(detail, args...)
	c.gaps = append(c.gaps, gap)
}

func (c *comparison) compareRun() {
	switch {
	case c.Stored == nil:
	case c.Stored.Unfinished != nil:
		run := c.Stored.Unfinished
		c.add(Gap{Kind: Unfinished}, string(run.Command)+" has not finished", "%s; unless it is still running, run it again", run)
	case len(c.wanted.Disks) == 0:
		c.add(Gap{Kind: NeedsAPerson, Next: "Restore it, name another with pgtempest setup -d NAME, or run pgtempest undo."},
			"no database uses the setup", "each database that was set up in %s is gone or takes no connections", c.Location)
	}
}

func (c *comparison) compareTablespace() {
	if c.NeedsCreating() {
		c.add(Gap{Kind: NoTablespace}, "the tablespace is gone", "tablespace %s in %s does not exist, so temp tables are on disk", c.Name,
			c.Location)
	}
	c.compareDirectory(WrongLocation, c.Location)
	if !c.NeedsCreating() {
		c.compareDirectory(WrongDirectory, c.VersionDir())
	}
}

func (c *comparison) compareDirectory(kind Kind, path string) {
	gap := Gap{Kind: kind, Path: path}
	switch found := c.ownershipOf(path); {
	case c.ServerOwns(found):
	case found == nil:
		c.add(gap, "a directory is missing", "%s does not exist", path)
	case found.UID != c.Owner.UID:
		c.add(gap, "a directory has the wrong owner", "%s belongs to uid %d, and the server runs as uid %d", path, found.UID, c.Owner.UID)
	default:
		c.add(gap, "a directory has the wrong mode", "%s has mode %04o, and should have %04o", path, found.Mode&0o777, c.Owner.Mode)
	}
}

// wrongTmpfs lists the mounts that put the whole tablespace, or its spills, in RAM.
func (p Place) wrongTmpfs() (paths []string) {
	for _, path := range []string{p.VersionDir(), filepath.Join(p.VersionDir(), "pgsql_tmp")} {
		if p.InMemory(path) {
			paths = append(paths, p.Mounts.Holding(path).Mountpoint)
		}
	}
	return slices.Compact(paths)
}

const remountByHand = "Once no session uses that mount, unmount it, remove its fstab line, and run pgtempest setup."

func (c *comparison) compareOtherMounts(ctx context.Context) error {
	for _, path := range c.wrongTmpfs() {
		c.add(Gap{Kind: NeedsAPerson, Next: remountByHand}, "more than temp tables are in RAM",
			"%s is in RAM, so a large sort fails when it is full, and a reboot removes a directory that the server expects", path)
	}
	for _, path := range c.OwnRAMDiskPaths() {
		if c.DatabaseAt(path) != nil {
			continue
		}
		switch permanent, err := HoldsPermanentData(ctx, c.Process.Path(path)); {
		case err != nil:
			return err
		case permanent:
			c.add(Gap{Kind: NeedsAPerson, Next: "Copy those files elsewhere if they matter, delete them, and run pgtempest setup."},
				"a stale RAM disk holds permanent data",
				"the RAM disk on %s belongs to no database of this server, but holds files of permanent tables, so it is left alone", path)
		default:
			c.add(Gap{Kind: StaleRAMDisk, Path: path}, "a RAM disk belongs to no database",
				"%s is stale, as after pg_upgrade or a restore: this server keeps no temp table there", path)
		}
	}
	return nil
}

func (c *comparison) compareMount(d *Disk) {
	mount, gap := c.Mounts.Holding(d.Path), Gap{Kind: WrongMountOptions, Disk: d}
	switch now, wanted := d.Mounted, d.LiveLimits(); {
	case mount.Mountpoint == d.Path && mount.FSType != "tmpfs":
		c.add(Gap{Kind: NeedsAPerson, Next: remountByHand, Disk: d}, "the RAM disk's directory has another mount",
			"something other than a tmpfs is mounted on %s", d.Path)
	case now == nil:
		c.add(Gap{Kind: NotMounted, Disk: d}, "the RAM disk of database "+d.Name+" is not mounted",
			"the server sees no tmpfs on %s, so temp tables of database %s go to disk", d.Path, d.Name)
	case now.Size == 0 || now.Inodes == 0:
		c.add(Gap{Kind: NeedsAPerson, Next: remountByHand, Disk: d}, "the RAM disk has no limit",
			"the tmpfs on %s was mounted without a limit, and the kernel cannot add one", d.Path)
	case strings.HasPrefix(mount.Options, "ro") || strings.HasPrefix(mount.VFSOptions, "ro"):
		c.add(gap, "the RAM disk is read-only", "%s cannot be written to, so no temp table can be made", d.Path)
	case now.Size < wanted.Size:
		c.add(gap, "the RAM disk has shrunk", "%s has %s, and was set up with %s", d.Path, units.Bytes(now.Size), units.Bytes(wanted.Size))
	case now.Inodes < wanted.Inodes:
		c.add(gap, "the RAM disk has too few inodes", "%s can hold %s, and should hold %s",
			d.Path, units.Plural(now.Inodes, "file"), units.Count(wanted.Inodes))
	case !now.HasFlags:
		gap.Weight = Minor
		c.add(gap, "the RAM disk lacks some mount options", "%s is not mounted with all of nodev, nosuid, noexec and noatime", d.Path)
	case now.Limits != wanted:
		gap.Weight = Harmless
		c.add(gap, "the RAM disk has grown", "%s has %s, and was set up with %s", d.Path, units.Bytes(now.Size), units.Bytes(wanted.Size))
	}
	if c.NeedsCreating() {
		c.add(Gap{Kind: WrongDirectory, Path: d.Path}, "a directory is missing", "%s is in no tablespace", d.Path)
	} else {
		c.compareDirectory(WrongDirectory, d.Path)
	}
}

func (c *comparison) compareTriggers(d *Disk, found triggers) {
	gap := Gap{Kind: WrongGuard, Disk: d, Found: found.guard}
	switch {
	case c.wanted.NoGuard:
		gap.Weight = Minor
		if found.guard.Installed() {
			c.add(gap, "a guard is left", "database %s has the guard, though the setup is without one", d.Name)
		}
	case found.guard == guard.Untrusted:
		c.add(Gap{Kind: NeedsAPerson, Next: "See who made it and drop it, or leave the guard out.", Disk: d}, "the guard is not a superuser's",
			"the guard of database %q calls a function of a role that is no superuser, which can run its code in every session", d.Name)
	case found.guard == guard.Outdated:
		gap.Weight = Minor
		c.add(gap, "the guard is from an earlier release",
			"the guard of database %s goes into dumps, which then only a superuser can restore", d.Name)
	case found.guard == guard.Absent, found.guard == guard.Damaged:
		c.add(gap, "the guard is missing or damaged",
			"the guard of database %s is not as setup made it, so a permanent table may get into RAM", d.Name)
	}
	if found.detour.Installed() {
		gap := Gap{Kind: DetourLeft, Disk: d, Found: found.detour}
		if protection.Detoured(c.StateDir, d.Path) {
			gap.Weight = Harmless
		}
		c.add(gap, "database "+d.Name+" is kept off its RAM disk",
			"event trigger pgtempest_detour in database %s sends new temp tables to disk: "+
				"a run that stopped has left it, or pgtempest watch added it when the RAM disk was full", d.Name)
	}
}

func (c *comparison) compareUse() {
	for i, role := range c.wanted.Roles {
		// A grant of its own would only keep a role from being dropped.
		covered := role.Name != Everybody && slices.Contains(c.wanted.RoleNames(), Everybody)
		if !c.Standby && !covered && (c.Tablespace == nil || !slices.Contains(role.Granted, c.Tablespace.OID)) {
			c.add(Gap{Kind: NotGranted, Role: &c.wanted.Roles[i]}, role.Name+" has lost its grant",
				"%s lacks CREATE on tablespace %s, so its temp tables silently stay on disk", role.Name, c.Name)
		}
	}
	if c.Standby && c.Patroni {
		return // its configuration is the whole cluster's, and setup on the primary asks for it
	}
	gap := Gap{Kind: WrongSetting}
	overrides, serverWide := c.Setting.Obstacles(c.Name, c.wanted.DatabaseNames(), c.wanted.RoleNames())
	switch problem := "temp_tablespaces does not name " + c.Name + " alone"; {
	case !serverWide:
	case c.Setting.InForce.Is(c.Name):
		c.add(gap, "the next reload changes temp_tablespaces", "the configuration files give temp_tablespaces %q, so after a reload "+
			"new temp tables miss the RAM disk", c.Setting.AfterReload)
	case c.Setting.InForce.Has(c.Name):
		c.add(gap, problem, "temp_tablespaces is %q, and temp tables are spread over all of them", c.Setting.InForce)
	default:
		c.add(gap, problem, "temp_tablespaces is %q, so new temp tables miss the RAM disk", c.Setting.InForce)
	}
	for _, o := range overrides {
		c.add(gap, "temp_tablespaces is overridden", "%s, so its new temp tables miss the RAM disk", o)
	}
}

// seesStateDir is false for an account that cannot run setup: its state directory is not the setup's.
func (c *comparison) seesStateDir() bool { return c.StateDir != "" && safedir.MayMount() }

func (c *comparison) compareService() {
	if c.wanted.NoService || len(c.wanted.Disks) == 0 || !c.seesStateDir() || protection.Protected(c.StateDir, c.Process.DataDir) {
		return
	}
	gap := Gap{Kind: Unprotected}
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		gap.Next = "Have this host's service manager run pgtempest watch as root. To do without it, run pgtempest setup --no-service."
	}
	c.add(gap, "no pgtempest watch protects this server",
		"pgtempest watch is not running, so nothing keeps a full RAM disk from failing every session, or unmounts it before a rewind")
}

func (c *comparison) compareRecord() {
	if len(c.wanted.Disks) == 0 {
		return
	}
	if !c.Standby && c.Tablespace != nil && c.Tablespace.Comment != c.Comment(c.wanted) {
		c.add(Gap{Kind: WrongLabel, Weight: Minor}, "the tablespace's comment is out of date",
			"the comment on tablespace %s tells standbys and restored servers which RAM disks to make, and it does not match this host", c.Name)
	}
	gap := Gap{Kind: WrongRecord, Weight: Minor}
	switch {
	case !c.seesStateDir():
	case c.Stored == nil:
		c.add(gap, "this host has no record of the setup", "%s has no record of %s, so watch cannot protect it and undo cannot remove it",
			c.StateDir, c.Location)
	case !reflect.DeepEqual(c.RecordOf(c.wanted), *c.Stored):
		c.add(gap, "the record of the setup is out of date", "the record in %s does not match the server's present names, roles or port",
			c.StateDir)
	}
}
