//go:build boot

package boot

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// patience suits software emulation on a busy host.
const patience = 5 * time.Minute

// A guest is a Debian machine with no network. Scripts reach it over a serial port.
type guest struct {
	layout
	image, disk, console string
	kernelOptions        string

	qemu    *exec.Cmd
	ended   <-chan error
	scripts io.Writer
	port    *os.File
	answers *bufio.Reader
}

// newGuest boots a guest of the test's own, with database erp and its owner erp_app. The files go into its /root.
func newGuest(t *testing.T, kernelOptions string, files ...string) *guest {
	t.Parallel()
	pgtest.NeedRoot(t)
	dir := pgtest.Folder(t).Path
	g := &guest{layout: debian, image: built(t, imageRecipe), console: dir + "/console", kernelOptions: kernelOptions}
	g.disk = newDisk(t, g.image, dir, files)
	t.Cleanup(g.cutPower)
	g.boot(t)
	g.run(t, `useradd erp_app; runuser -u postgres -- `+psql+` -d postgres -c 'CREATE USER erp_app' -c 'CREATE DATABASE erp OWNER erp_app'`)
	return g
}

// chapter runs a subtest, and shows the guest's state and logs if it fails.
func (g *guest) chapter(t *testing.T, name string, tell func(*testing.T, *guest)) bool {
	passed := t.Run(name, func(t *testing.T) { tell(t, g) })
	if !passed {
		t.Log(g.run(t, `cat /etc/fstab; echo; systemctl --failed; journalctl -b -n 25 -o short-monotonic
			journalctl -b -u `+serverUnit+` -u `+watchUnit+`; tail -n 8 /var/log/postgresql/*.log $data/log/* || true`))
	}
	return passed
}

// boot returns when systemd has no more to start, whatever it has reached.
func (g *guest) boot(t *testing.T) {
	t.Helper()
	g.qemu = exec.Command("qemu-system-x86_64", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot",
		"-accel", "tcg", "-smp", "1", "-m", "2048", "-device", "virtio-rng-pci",
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+g.disk,
		"-kernel", g.image+"/vmlinuz", "-initrd", g.image+"/initrd.img",
		"-append", "root=/dev/vda ro console=ttyS0 loglevel=4 panic=-1 systemd.wants=agent.service "+g.kernelOptions,
		"-serial", "file:"+g.console, "-serial", "stdio")
	g.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	port, guestEnd, err := os.Pipe()
	pgtest.Must(t, err)
	g.qemu.Stdout, g.qemu.Stderr, g.port, g.answers = guestEnd, os.Stderr, port, bufio.NewReader(port)
	g.scripts, err = g.qemu.StdinPipe()
	pgtest.Must(t, err)
	g.ended, err = sandbox.Start(g.qemu)
	guestEnd.Close()
	pgtest.Must(t, err)
	if greeting := g.answer(t); !strings.HasSuffix(greeting, "ready") {
		t.Fatalf("the agent said %q", greeting)
	}
	g.try(t, "systemctl is-system-running --wait")
}

func (g *guest) reboot(t *testing.T) {
	t.Helper()
	g.send(t, "systemctl reboot")
	select {
	case <-g.ended:
	case <-time.After(patience):
		t.Fatalf("the guest did not shut down:\n%s", g.consoleTail())
	}
	g.cutPower()
	g.boot(t)
}

// cutPower loses all that the guest has not written to its disk.
func (g *guest) cutPower() {
	if g.ended == nil {
		return
	}
	_ = g.qemu.Process.Kill() // it may have ended by itself
	<-g.ended
	g.port.Close()
	g.ended = nil
}

// run runs a shell script as root, and returns what it printed, trimmed.
func (g *guest) run(t *testing.T, script string) string {
	t.Helper()
	output, code := g.try(t, script)
	if code != 0 {
		t.Fatalf("%s\nexit code %d:\n%s", script, code, output)
	}
	return strings.TrimSpace(output)
}

// want runs a script that must print exactly this.
func (g *guest) want(t *testing.T, script, want string) {
	t.Helper()
	if output, _ := g.try(t, script); strings.TrimSpace(output) != want {
		t.Errorf("%s\ngot:\n%s\nwant:\n%s", script, output, want)
	}
}

// says runs a script that must end with this exit code, and print each of the phrases.
func (g *guest) says(t *testing.T, script string, wantCode int, phrases ...string) {
	t.Helper()
	output, code := g.try(t, script)
	unwrapped := strings.Join(strings.Fields(output), " ")
	if code != wantCode || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(unwrapped, phrase) }) {
		t.Errorf("%s\ngot exit code %d:\n%s\nwant %d, and %q", script, code, output, wantCode, phrases)
	}
}

// await runs a script until it succeeds.
func (g *guest) await(t *testing.T, script string) {
	t.Helper()
	pgtest.Eventually(t, func() error {
		if output, code := g.try(t, script+" || { sleep 1; exit 1; }"); code != 0 {
			return fmt.Errorf("%s\n%s", script, output)
		}
		return nil
	})
}

func (g *guest) try(t *testing.T, script string) (output string, code int) {
	t.Helper()
	g.send(t, script)
	digits, encoded, _ := strings.Cut(g.answer(t), " ")
	code, err := strconv.Atoi(digits)
	pgtest.Must(t, err)
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	pgtest.Must(t, err)
	return string(decoded), code
}

func (g *guest) send(t *testing.T, script string) {
	t.Helper()
	script = fmt.Sprintf("unit=%s data=%s sockets=%s\n%s", g.unit, g.dataDir, g.socketDir, script) // not exported, so they help no discovery
	_, err := fmt.Fprintln(g.scripts, base64.StdEncoding.EncodeToString([]byte(script)))
	pgtest.Must(t, err)
}

func (g *guest) answer(t *testing.T) string {
	t.Helper()
	pgtest.Must(t, g.port.SetReadDeadline(time.Now().Add(patience)))
	line, err := g.answers.ReadString('\n')
	if err != nil {
		t.Fatalf("the guest does not answer: %v\n%s", err, g.consoleTail())
	}
	return strings.TrimSpace(line)
}

func (g *guest) consoleTail() string {
	console, _ := os.ReadFile(g.console) // there is none if qemu did not start
	return string(console[max(0, len(console)-3000):])
}
