package ramdisk

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// checkPlace refuses a place that would lose files, break a boot or another server, or that the server cannot use.
func (o *observer) checkPlace(ctx context.Context, place setup.Place) error {
	for _, check := range []func(setup.Place) error{o.checkSurroundings, o.checkNoauto, o.checkUnitName} {
		if err := check(place); err != nil {
			return err
		}
	}
	if err := checkServersView(ctx, o.DB, place); err != nil {
		return err
	}
	return cmp.Or(checkNotShared(place), checkNoCopyOnHost(place), checkNotAnotherServers(place), checkReplayOverMount(place))
}

func (o *observer) checkSurroundings(place setup.Place) error {
	dataDir := place.Process.DataDir
	if mounts.Within(place.Location, dataDir) || mounts.Within(dataDir, place.Location) {
		return o.unfit(place, "%s overlaps the data directory, which breaks base backups and pg_upgrade", place.Location)
	}
	for _, t := range o.Tablespaces {
		if t.Location != place.Location && (mounts.Within(place.Location, t.Location) || mounts.Within(t.Location, place.Location)) {
			return o.unfit(place, "%s overlaps tablespace %q in %s", place.Location, t.Name, t.Location)
		}
	}
	// A cluster that itself lives in such a place is a throwaway one.
	for _, volatile := range []string{"/tmp", "/var/tmp", "/run", "/dev", "/proc", "/sys"} {
		if mounts.Within(place.Location, volatile) && !mounts.Within(dataDir, volatile) {
			return o.unfit(place, "%s is beneath %s, where files do not last", place.Location, volatile)
		}
	}
	if place.InMemory(place.VersionDir()) {
		return o.unfit(place, "%s is itself in RAM, so spills would fill it and a reboot would remove the tablespace",
			place.Mounts.Holding(place.VersionDir()).Mountpoint)
	}
	return nil
}

// checkNoauto refuses a place that the boot must leave alone. systemd mounts
// whatever lies beneath a mount that it wants, noauto or not.
func (o *observer) checkNoauto(place setup.Place) error {
	for _, entry := range place.Fstab.Entries() {
		_, onDemand := entry.Option("x-systemd.automount")
		if onDemand || !entry.NoAuto() || !filepath.IsAbs(entry.MountPoint) {
			continue
		}
		dir := entry.MountPoint
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		if dir != "/" && mounts.Within(place.VersionDir(), dir) {
			return o.unfit(place, "fstab has %s as noauto, but a RAM disk beneath it would make the boot mount it, "+
				"which can corrupt storage that another host is using", entry.MountPoint)
		}
	}
	return nil
}

// checkUnitName refuses a place whose mount unit cannot be named after it, since
// an older systemd skips such a line. It allows for the longest OID.
func (o *observer) checkUnitName(place setup.Place) error {
	const longest, unescaped = 255, "/:_.0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	length := len("-4294967295.mount")
	for i, b := range []byte(place.VersionDir()[1:]) {
		if strings.IndexByte(unescaped, b) < 0 || i == 0 && b == '.' {
			length += len(`\xff`)
		} else {
			length++
		}
	}
	if length > longest {
		return o.unfit(place, "%s is too long: systemd's name for a mount in it would take %d bytes, and the boot may skip one over %d",
			place.Location, length, longest)
	}
	return nil
}

// unfit refuses a place. A tablespace that is in use cannot be dropped, so the way forward is a new one beside it.
func (o *observer) unfit(place setup.Place, cause string, args ...any) *provision.RefusalError {
	switch {
	case place.Stored != nil:
		return provision.Refuse("run pgtempest undo, then set up again", cause, args...)
	case place.Tablespace == nil:
		return provision.Refuse("run setup with another --location", cause, args...)
	}
	name := setup.DefaultName
	for n := 2; o.TablespaceNamed(name) != nil || o.TablespaceAt(o.DefaultLocation(name)) != nil; n++ {
		name = fmt.Sprint(setup.DefaultName, n)
	}
	commands := []string{
		quote.Shell("pgtempest", "setup", "--port", fmt.Sprint(o.Process.Port), "--dbname", o.Database,
			"--location", o.DefaultLocation(name), "--name", name),
		"# go on only when older sessions have reconnected, and this prints nothing:",
		quote.Shell("find", place.Location, "-type", "f"),
	}
	for _, mount := range slices.Backward(o.Mounts) {
		if o.InMemory(mount.Mountpoint) && mounts.Within(mount.Mountpoint, place.Location) {
			commands = append(commands, quote.Shell("umount", mount.Mountpoint)+" # and delete its line from fstab")
		}
	}
	commands = append(commands, "DROP TABLESPACE "+quote.Identifier(place.Name)+";")
	return provision.Refuse(fmt.Sprintf("set up a new tablespace, and drop %q once it is out of use", place.Name), cause, args...).
		With(commands...)
}
