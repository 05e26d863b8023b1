//go:build boot

package boot

import (
	"path/filepath"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// releaseRecipe builds the package of an earlier release with that release's own script, for one architecture.
const releaseRecipe = `
git clone -q "$1" source
git -C source checkout -q 4ddbbe6
sed -i 's/in amd64 arm64;/in amd64;/' source/scripts/dist
git -C source update-index --assume-unchanged scripts/dist
env -u VERSION -u LDFLAGS -u MAKEFLAGS make -C source dist
mv source/dist/*_amd64.deb release.deb
rm -rf source
`

func TestUpgrade(t *testing.T) {
	debs, _ := filepath.Glob("../../dist/*_amd64.deb") // the pattern is constant
	pgtest.Need(t, len(debs) == 1, "one .deb in dist: run make test-boot")
	g := newGuest(t, "", built(t, releaseRecipe)+"/release.deb", debs[0])
	_ = g.chapter(t, "over a service that only grows", upgrade{says: "Not following"}.works) &&
		g.chapter(t, "over one that follows the server", upgrade{flags: "--follow-server", says: "Following"}.works)
}

// An upgrade finds a service that the release installed with these flags.
type upgrade struct{ flags, says string }

func (u upgrade) works(t *testing.T, g *guest) {
	const (
		log     = "journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID " + watchUnit + ")"
		history = "find /var/lib/pgtempest/history -name '*.samples' -size +0"
		held    = "find " + mountPoint + " -type f -size +1M | wc -l"
	)
	g.run(t, "dpkg -i /root/release.deb")
	g.says(t, "pgtempest --version", 0, "4ddbbe6")
	g.run(t, "pgtempest setup -d erp --size 32M --yes; pgtempest watch --enable --grow-to 256M --listen 9792 --yes "+u.flags)
	holdTempTable(t, g)
	g.await(t, history+" | grep .")
	recorded := g.run(t, history+" | head -1")

	// The package alone: the new program protects and records, with the old options.
	t.Log(g.run(t, "dpkg -i --refuse-downgrade /root/pgtempest_*.deb"))
	g.run(t, "cmp /usr/bin/pgtempest /proc/"+watchPID+"/exe")
	g.await(t, log+" | grep 'History goes to'")
	g.says(t, log, 0, u.says, "Protecting", "to 256 MiB")
	reachesTheServer(t, g)
	t.Log(g.run(t, log))
	g.says(t, "pgtempest doctor", 0, "setup-drift", "the guard")

	// The changelog's upgrade step.
	t.Log(g.run(t, "pgtempest setup --yes"))
	g.await(t, log+" | grep '^Following'")
	g.says(t, "xargs -0 </proc/"+watchPID+"/cmdline", 0, "--grow-to=256M", "--listen=127.0.0.1:9792")
	g.want(t, held, "1")
	g.want(t, "ls /var/lib/pgtempest/history; test -s "+recorded, "local-5432")
	wantServing(t, g, "tmpfs")
	wantNothingToRepair(t, g)
	reachesTheServer(t, g)

	g.run(t, endHolders)
	t.Log(g.run(t, "pgtempest undo --yes; pgtempest watch --disable --yes; dpkg --purge pgtempest; rm -r /var/lib/pgtempest"))
	g.want(t, "cat /etc/fstab; find /etc/systemd -name 'pgtempest*'", stockFstab)
	wantServing(t, g, "ext4")
}
