package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/packaging/systemd"
)

// A serviceHost has unit directories of its own, and a systemctl that only
// records its calls. The boot test runs the unit under a real systemd.
type serviceHost struct {
	*pgtest.Cluster
	t     *testing.T
	dir   string
	enter []string // a command that runs another in its mount namespace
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
	h := &serviceHost{Cluster: c, t: t, dir: t.TempDir()}
	for _, dir := range []string{"etc", "run/systemd/system"} {
		pgtest.Must(t, os.MkdirAll(filepath.Join(h.dir, dir), 0o755))
	}
	pgtest.Must(t, os.WriteFile(h.dir+"/systemctl", []byte(fakeSystemctl), 0o755))
	namespace := startDaemon(t, exec.Command("unshare", "--mount", "sh", "-ec", `
		mount --bind "$0/etc" /etc/systemd/system; mount --bind "$0/run" /run
		mount -t tmpfs -o mode=755 tmpfs /usr/local; install -D "$1" /usr/local/bin/pgtempest
		echo ready; exec sleep infinity`, h.dir, pgtest.Program(t)))
	namespace.logs("ready")
	h.enter = []string{"/usr/bin/nsenter", "--mount", "--target", fmt.Sprint(namespace.cmd.Process.Pid)}
	return h
}

// adoptServer restarts the server on the host, so that it sees what setup mounts there.
func (h *serviceHost) adoptServer() {
	h.Stop(syscall.SIGINT)
	account := []string{"setpriv", fmt.Sprint("--reuid=", h.UID), fmt.Sprint("--regid=", h.GID), "--clear-groups", "--pdeathsig=QUIT"}
	h.Wrapper = slices.Concat(h.enter, account)
	h.Up()
}

// run runs a shell line in which pgtempest is installed in /usr/local/bin.
func (h *serviceHost) run(line string) pgtest.Result {
	cmd := h.Pgtempest()
	script := fmt.Sprintf("set -e; PATH=%s:/usr/local/bin:$PATH; %s", h.dir, line)
	shell := exec.Command(h.enter[0], slices.Concat(h.enter[1:], []string{"sh", "-c", script, "sh"}, cmd.Args[1:])...)
	shell.Env = append(cmd.Environ(), "PGPASSWORD=a_secret")
	return pgtest.Finish(h.t, shell)
}

func (h *serviceHost) want(flags string, code int, says string) {
	h.t.Helper()
	h.wantOf("watch "+flags, code, says)
}

func (h *serviceHost) wantOf(line string, code int, says string) {
	h.t.Helper()
	result := h.run("pgtempest " + line + ` "$@"`)
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, says) {
		h.t.Fatalf("%s: want exit %d and %q, got %+v", line, code, says, result)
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
	resize := pgtest.Finish(t, c.Pgtempest("setup", "--size", "25%", "--dry-run"))
	quarter := regexp.MustCompile(`remount,.*size=(\w+),`).FindStringSubmatch(resize.Stdout)
	if quarter == nil {
		t.Fatal("setup --size 25% plans no size")
	}
	h.want("--enable --grow-to 25% --dry-run", 0, "--grow-to="+quarter[1])
	h.wantNoFiles()

	h.want("--enable --follow-server --yes", exitFailed, "does not follow the server")
	pgtest.Must(t, os.Remove(h.dir+"/calls"))
	startDaemon(t, c.Pgtempest("watch")).logs("Following") // in place of the one that systemd would start
	h.want("--enable --grow-to 64M --listen 9792 --keep 2d --yes", 0, "The service gets no password")
	if calls := h.read("calls"); calls != fmt.Sprintf("daemon-reload\nenable %s\nrestart %[1]s\n", unit) {
		t.Errorf("systemctl was told:\n%s", calls)
	}
	result := h.run("systemd-analyze verify " + unit)
	if result.Code != 0 || strings.Contains(result.Stderr, "pgtempest") {
		t.Errorf("systemd does not like the unit: %+v", result)
	}
	h.want("--enable --grow-to 64M --yes", 0, "Nothing to change")
	h.want("--enable --grow-to 1G --keep 1h --yes", 0, "Done")
	events, err := state.Dir(c.StateDir).Tail(100)
	pgtest.Must(t, err)
	dropIn, journal := h.read("etc/"+unit+".d/10-pgtempest.conf"), fmt.Sprint(events)
	const options = `"OPTIONS=--grow-to=1G --keep=1h0m0s --listen=127.0.0.1:9792"`
	if !strings.Contains(dropIn, options) || strings.Contains(dropIn+journal, "a_secret") || !strings.Contains(journal, "service-start done") {
		t.Errorf("the options are\n%s\nand the journal is\n%s", dropIn, journal)
	}
	if regexp.MustCompile(`ExecStart=.*\bpostgres\b`).MatchString(dropIn) {
		t.Errorf("after a power cut, pg_ctlcluster could take this for a running server:\n%s", dropIn)
	}
	h.want("--enable --dry-run", 0, "Nothing to change")
	h.want("--enable --grow-to= --follow-server=false --dry-run", 0, "no longer be unmounted")

	h.want("--disable --yes -h /nowhere", 0, "Nothing to change")
	c.Stop(syscall.SIGINT)
	h.want("--disable --yes", 0, "systemctl disable --now "+unit)
	c.Up()
	h.wantNoFiles()
	h.want("--disable --yes", 0, "Nothing to change")

	pgtest.Must(t, os.WriteFile(h.dir+"/broken", nil, 0o600))
	h.want("--enable --yes", exitFailed, "journalctl -u "+unit+" says why")
	result = h.run(`chmod o+w /usr/local/bin; pgtempest watch --enable --yes "$@"`)
	if result.Code != exitRefused || !strings.Contains(result.Stderr, "another account can change /usr/local/bin") {
		t.Errorf("with a program that others can replace: %+v", result)
	}
	pgtest.Must(t, os.Remove(h.dir+"/run/systemd/system"))
	h.want("--enable --yes", exitRefused, "does not run systemd")
}

func TestSetupAddsTheServiceAndUndoRemovesOnlyThatOne(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	h, unit := newServiceHost(t, c), fmt.Sprintf("pgtempest-watch@%d.service", c.Port)
	h.adoptServer()
	h.wantOf("setup --size 16M --no-service --yes", 0, "Done")
	h.wantNoFiles()
	h.wantOf("setup --no-service=false --yes", 0, "systemctl enable "+unit)
	h.wantOf("undo --yes", 0, "systemctl disable --now "+unit)
	h.wantNoFiles()

	// This is what an older release wrote. Setup takes it over, and keeps its flags and its connection.
	dropIn := "etc/" + unit + ".d/10-pgtempest.conf"
	older, err := os.ReadFile("testdata/service-4ddbbe6.conf")
	pgtest.Must(t, err)
	pgtest.Must(t, os.Mkdir(filepath.Dir(h.dir+"/"+dropIn), 0o755))
	pgtest.Must(t, os.WriteFile(h.dir+"/"+dropIn, older, 0o644))
	h.wantOf("setup --size 16M --yes", 0, "Done")
	now := h.read(dropIn)
	if !strings.Contains(now, "--grow-to=64M") || !strings.Contains(now, "PGDATABASE=erp") ||
		!strings.Contains(now, "--data-dir="+c.DataDir()) || strings.Contains(now, "ReadWritePaths") {
		t.Errorf("the drop-in is\n%s", now)
	}
	h.wantOf("undo --yes", 0, unit+" goes on recording")

	// Another server with the same port gets a service of its own.
	twin := &serviceHost{pgtest.Start(t), t, h.dir, h.enter}
	twinUnit := strings.Replace(unit, ".service", "-2.service", 1)
	twin.want("--enable --follow-server=false --yes", 0, "systemctl enable "+twinUnit)
	twin.want("--disable --yes", 0, "systemctl disable --now "+twinUnit)
	if h.read(dropIn) == "" {
		t.Error("the other server's service was removed")
	}
}

func TestWithoutSystemdSetupSaysWhatToRun(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	h := &ramHost{Cluster: c, t: t} // the tests hide the machine's systemd
	command := "pgtempest watch --data-dir " + c.DataDir()
	h.want("setup --size 16M --dry-run --json", 0, command)
	c.Admin().Exec("SELECT pg_create_physical_replication_slot('standby')")
	h.want("setup --size 16M --standbys-ready --dry-run", exitRefused, command)
	h.want("setup --size 16M --standbys-ready --dry-run --no-service", 0, "CREATE TABLESPACE")

	watch := startDaemon(t, c.Pgtempest(strings.Fields(command)[1:]...))
	watch.logs("No RAM disk is set up")
	h.want("setup --size 16M --standbys-ready --yes", 0, "Done")
	if doctor := pgtest.Finish(t, c.Pgtempest("doctor", "--json")); strings.Contains(doctor.Stdout, "setup-drift") {
		t.Errorf("doctor, while watch runs: %+v", doctor)
	}
	pgtest.Must(t, watch.end(syscall.SIGTERM))
	h.want("doctor --json", 0, "protects this server")
}

// The unit gives watch only some capabilities, and that of an older release a read-only view of every mount.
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
