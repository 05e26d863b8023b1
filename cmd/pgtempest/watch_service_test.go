package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/packaging/systemd"
)

// A serviceHost has unit directories of its own, and a systemctl that only
// records its calls. The boot test runs the unit under a real systemd.
type serviceHost struct {
	*pgtest.Cluster
	t   *testing.T
	dir string
}

const fakeSystemctl = `#!/bin/sh
cd "$(dirname "$0")"
case $1 in
is-*) [ -e running ] && echo "${1#is-}"; exit ;;
restart) [ -e broken ] || touch running ;;
disable) rm -f running ;;
esac
echo "$*" >>calls
`

func newServiceHost(t *testing.T, c *pgtest.Cluster) *serviceHost {
	pgtest.NeedRoot(t)
	_, err := exec.LookPath("systemd-analyze")
	pgtest.Need(t, err == nil, "systemd")
	h := &serviceHost{c, t, t.TempDir()}
	for _, dir := range []string{"etc", "run/systemd/system"} {
		pgtest.Must(t, os.MkdirAll(filepath.Join(h.dir, dir), 0o755))
	}
	pgtest.Must(t, os.WriteFile(h.dir+"/systemctl", []byte(fakeSystemctl), 0o755))
	return h
}

// run runs a shell line in which pgtempest is installed in /usr/local/bin.
func (h *serviceHost) run(line string) pgtest.Result {
	cmd := h.Pgtempest()
	script := fmt.Sprintf(`set -e
		mount --bind %[1]s/etc /etc/systemd/system; mount --bind %[1]s/run /run
		mount -t tmpfs -o mode=755 tmpfs /usr/local; install -D %[2]s /usr/local/bin/pgtempest
		PATH=%[1]s:/usr/local/bin:$PATH
		%[3]s`, h.dir, cmd.Path, line)
	shell := exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, "sh"}, cmd.Args[1:]...)...)
	shell.Env = append(cmd.Environ(), "PGPASSWORD=a_secret")
	return pgtest.Finish(h.t, shell)
}

func (h *serviceHost) want(flags string, code int, says string) {
	h.t.Helper()
	result := h.run("pgtempest watch " + flags + ` "$@"`)
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, says) {
		h.t.Fatalf("%s: want exit %d and %q, got %+v", flags, code, says, result)
	}
}

func (h *serviceHost) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(h.dir, name))
	return string(content)
}

func (h *serviceHost) wantNoFiles() {
	h.t.Helper()
	if files, _ := filepath.Glob(h.dir + "/etc/*"); len(files) > 0 {
		h.t.Errorf("there are %v", files)
	}
}

func TestWatchIsEnabledChangedAndDisabled(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	h, unit := newServiceHost(t, c), fmt.Sprintf("pgtempest-watch@%d.service", c.Port)
	h.want("--enable --grow-to 16M --yes", exitRefused, "not above the set size")
	h.want("--enable --grow-to 64M --dry-run", 0, "PGUSER=postgres PGDATABASE=erp")
	quarter := regexp.MustCompile(`remount,.*size=(\w+),`).FindStringSubmatch(pgtest.Finish(t, c.Pgtempest("setup", "--size", "25%", "--dry-run")).Stdout)
	if quarter == nil {
		t.Fatal("setup --size 25% plans no size")
	}
	h.want("--enable --grow-to 25% --dry-run", 0, "--grow-to="+quarter[1])
	h.wantNoFiles()

	h.want("--enable --grow-to 64M --listen 9792 --keep 2d --yes", 0, "The service gets no password")
	if calls := h.read("calls"); calls != fmt.Sprintf("daemon-reload\nenable %s\nrestart %[1]s\n", unit) {
		t.Errorf("systemctl was told:\n%s", calls)
	}
	if result := h.run("systemd-analyze verify " + unit); result.Code != 0 || strings.Contains(result.Stderr, "pgtempest") {
		t.Errorf("systemd does not like the unit: %+v", result)
	}
	h.want("--enable --grow-to 64M --yes", 0, "Nothing to change")
	h.want("--enable --grow-to 1G --keep 1h --yes", 0, "Done")
	events, err := state.Dir(c.StateDir).Tail(100)
	pgtest.Must(t, err)
	dropIn, journal := h.read("etc/"+unit+".d/10-pgtempest.conf"), fmt.Sprint(events)
	if !strings.Contains(dropIn, `"OPTIONS=--grow-to=1G --keep=1h0m0s --listen=127.0.0.1:9792"`) || strings.Contains(dropIn+journal, "a_secret") ||
		!strings.Contains(journal, "service-start done") {
		t.Errorf("the options are\n%s\nand the journal is\n%s", dropIn, journal)
	}
	if regexp.MustCompile(`ExecStart=.*\bpostgres\b`).MatchString(dropIn) {
		t.Errorf("after a power cut, pg_ctlcluster could take this for a running server:\n%s", dropIn)
	}
	h.want("--enable --dry-run", 0, "will no longer grow")

	h.want("--disable --yes -h /nowhere", 0, "systemctl disable --now "+unit)
	h.wantNoFiles()
	h.want("--disable --yes", 0, "Nothing to change")

	pgtest.Must(t, os.WriteFile(h.dir+"/broken", nil, 0o600))
	h.want("--enable --yes", exitFailed, "journalctl -u "+unit+" says why")
	if result := h.run(`chmod o+w /usr/local/bin; pgtempest watch --enable --yes "$@"`); result.Code != exitRefused ||
		!strings.Contains(result.Stderr, "another account can change /usr/local/bin") {
		t.Errorf("with a program that others can replace: %+v", result)
	}
	pgtest.Must(t, os.Remove(h.dir+"/run/systemd/system"))
	h.want("--enable --yes", exitRefused, "does not run systemd")
}

// The unit gives watch four capabilities and a read-only view of every mount.
func TestWatchWorksWithinTheUnitsLimits(t *testing.T) {
	t.Parallel()
	pgtest.NeedRoot(t)
	c, path := watchedCluster(t)
	capabilities := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)`).FindStringSubmatch(systemd.Unit)[1]
	capabilities = strings.NewReplacer("cap_", "+", " ", ",").Replace(strings.ToLower(capabilities))
	program := c.Pgtempest("watch", "--grow-to", "64M", "--listen", "0")
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec",
		`mount -o remount,bind,ro "$0"; exec setpriv --no-new-privs --bounding-set -all,` + capabilities + ` "$@"`, path}, program.Args...)...)
	cmd.Env = program.Env
	watch := startDaemon(t, cmd)
	watch.logs("Protecting")
	app := c.App()
	pgtest.Must(t, holdMiB(app, 12))
	watch.logs("Grew")
	pgtest.Must(t, holdMiB(app, 8))
	watch.serves(`^pgtempest_largest_holder_bytes 2\d{7}$`)
	watch.serves(`^pgtempest_ram_disk_used_bytes\{.*\} 2\d{7}$`)
}
