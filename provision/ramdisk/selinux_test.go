package ramdisk_test

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// A host may boot once without SELinux. Its kernel then refuses the option, but the next boot needs it.
// What needs a loaded policy is in make test-boot.
func TestALabelInFstabOutlastsABootWithoutSELinux(t *testing.T) {
	const label = `,rootcontext="system_u:object_r:postgresql_db_t:s0:c1,c2"`
	r := start(t)
	r.setup(ramdisk.Spec{Size: 16 * mib})
	r.writeFstab(strings.Replace(r.fstab(), ",nofail", ",nofail"+label, 1))
	r.wantDrift("none")
	pgtest.Must(t, unix.Unmount(r.mount().Mountpoint, 0))
	r.setup(ramdisk.Spec{Size: 32 * mib})
	wantText(t, r.fstab(), "size=32M", label+" 0 0\n")
	r.wantSetUp()
}
