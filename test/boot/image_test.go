//go:build boot

package boot

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// imageRecipe builds a kernel, an initrd and a disk with a stock Debian. The packages go into the
// image alone. The cluster gets its usual port, whatever listens on this host.
// Files get their SELinux labels here, which would take a guest minutes.
const imageRecipe = `
mmdebstrap --quiet --mode=unshare --variant=apt --architectures=amd64 \
	--include=systemd-sysv,udev,linux-image-cloud-amd64,e2fsprogs,postgresql,selinux-policy-default bookworm root ${PGTEMPEST_MIRROR:-}
sed -i 's/^port = [0-9]*/port = 5432/' root/etc/postgresql/*/main/postgresql.conf
echo guest >root/etc/hostname
unshare --mount-proc=root/proc chroot root setfiles -F -e /proc /etc/selinux/default/contexts/files/file_contexts /
cp -L root/vmlinuz root/initrd.img .
mke2fs -q -t ext4 -E lazy_itable_init=0 -d root disk 6G
rm -rf --one-file-system root
`

var building sync.Mutex

// built returns a directory with what a recipe makes, which it runs only once. $1 is the project's directory.
func built(t *testing.T, recipe string) string {
	building.Lock()
	defer building.Unlock()
	cache := filepath.Join(cmp.Or(os.Getenv("PGTEMPEST_TOOLS"), "/opt/pgtempest-test"), "boot")
	dir := filepath.Join(cache, fmt.Sprintf("%.6x", sha256.Sum256([]byte(recipe))))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	t.Log("building", dir)
	pgtest.Must(t, os.MkdirAll(cache, 0o755))
	project, err := filepath.Abs("../..")
	pgtest.Must(t, err)
	draft, err := os.MkdirTemp(cache, "draft-")
	pgtest.Must(t, err)
	defer os.RemoveAll(draft) //nolint:errcheck // it is gone once renamed
	pgtest.Must(t, os.Chmod(draft, 0o755))
	onHost(t, draft, "", "nice", "sh", "-ec", recipe, "recipe", project)
	pgtest.Must(t, os.Rename(draft, dir))
	return dir
}

// stockFstab has what an edit must preserve: comments, odd spacing and no final newline.
const stockFstab = "# /etc/fstab: static file system information.\n#\n\n/dev/vda\t/    ext4  errors=remount-ro 0\t1  \n# the end"

// newDisk copies the base disk into dir, and installs the program and the test's agent on it.
func newDisk(t *testing.T, image, dir string, files []string) string {
	onHost(t, dir, "", "cp", "--sparse=always", image+"/disk", "disk")
	pgtest.Must(t, os.WriteFile(dir+"/fstab", []byte(stockFstab), 0o644))
	_, err := os.Stat("../../bin/pgtempest")
	pgtest.Need(t, err == nil, "bin/pgtempest: run make test-boot")
	onHost(t, ".", "", "cp", "../../bin/pgtempest", "testdata/agent.sh", "testdata/agent.service", dir)
	onHost(t, dir, `
		rm /etc/fstab
		write fstab /etc/fstab
		write pgtempest /usr/bin/pgtempest
		write agent.sh /usr/local/lib/agent.sh
		write agent.service /etc/systemd/system/agent.service
		ea_set /etc/fstab security.selinux system_u:object_r:etc_t:s0
		ea_set /usr/bin/pgtempest security.selinux system_u:object_r:bin_t:s0
		ea_set /usr/local/lib/agent.sh security.selinux system_u:object_r:lib_t:s0
		ea_set /etc/systemd/system/agent.service security.selinux system_u:object_r:systemd_unit_t:s0
	`, "debugfs", "-w", "-f", "-", "disk")
	for _, file := range files {
		onHost(t, filepath.Dir(file), "", "debugfs", "-w", "-R", fmt.Sprintf("write %s /root/%[1]s", filepath.Base(file)), dir+"/disk")
	}
	return dir + "/disk"
}

func onHost(t *testing.T, dir, input string, command ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
}
