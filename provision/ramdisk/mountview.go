package ramdisk

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/provision"
)

// checkServersView makes sure that the server sees the location, and a mount
// in it, as this process does.
func checkServersView(ctx context.Context, db *provision.DB, place setup.Place) error {
	_, existing, err := safedir.Resolve(place.Location)
	if err != nil {
		return err
	}
	ourMounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	ours, theirs := mounts.Table(ourMounts).Holding(place.Location), place.Mounts.Holding(place.Location)
	sameNamespace := postmaster.SameFile("/proc/self/ns/mnt", place.Process.Proc("ns/mnt"))
	if !postmaster.SameFile(existing, place.Process.Path(existing)) || !sameNamespace && !propagates(ours, theirs) {
		return provision.Refuse("enter that namespace with this line, and run the command again there",
			"the server has a mount namespace of its own, and would not see a RAM disk mounted in %s from here", place.Location).
			With(fmt.Sprintf("nsenter --target %d --mount", place.Process.PID))
	}
	if slices.Contains(strings.Split(theirs.Options, ","), "ro") {
		return provision.Refuse("run setup with another --location, or add this one to ReadWritePaths= of the server's unit",
			"the server sees %s read-only", existing)
	}
	// Setup repairs the owner of the location, but never of its parents.
	if existing == place.Location {
		existing = filepath.Dir(existing)
	}
	_, err = connect.Value[bool](ctx, db, `select pg_stat_file($1, true) is null`, existing+"/pgtempest-absent")
	if connect.HasCode(err, connect.InsufficientPrivilege) {
		return provision.Refuse("let it through with chmod o+x on each parent, or run setup with another --location",
			"the server's account cannot enter %s", existing)
	}
	return err
}

// propagates reports whether what is mounted on from also appears on to.
func propagates(from, to *mountinfo.Info) bool {
	for field := range strings.FieldsSeq(from.Optional) {
		if group, ok := strings.CutPrefix(field, "shared:"); ok {
			return slices.ContainsFunc(strings.Fields(to.Optional), func(f string) bool { return strings.HasSuffix(f, ":"+group) })
		}
	}
	return false
}
