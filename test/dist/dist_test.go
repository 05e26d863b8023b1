//go:build packaging

// Package dist installs what make dist built, as a user would. Run it with make test-dist.
package dist

import (
	"debug/elf"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := pgtest.Finish(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%v: %+v", cmd.Args, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func built(t *testing.T, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob("../../dist/" + pattern)
	if len(found) != 1 {
		t.Fatalf("dist has %d of %s", len(found), pattern)
	}
	return found[0]
}

func TestEveryArchitectureHasAStaticBinaryAndBothPackages(t *testing.T) {
	for _, arch := range []struct {
		deb, rpm string
		machine  elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		binary, err := elf.Open(built(t, "pgtempest-linux-"+arch.deb))
		pgtest.Must(t, err)
		if binary.Machine != arch.machine || binary.Section(".interp") != nil {
			t.Errorf("the %s binary is for %v, or is not static", arch.deb, binary.Machine)
		}
		for _, listing := range []string{
			output(t, exec.Command("dpkg-deb", "--contents", built(t, "*_"+arch.deb+".deb"))),
			output(t, exec.Command("rpm", "--dbpath", t.TempDir(), "-qlp", built(t, "*."+arch.rpm+".rpm"))),
		} {
			for _, file := range []string{
				"/usr/bin/pgtempest", "pgtempest-watch@.service", "pgtempest.1.gz", "completions/pgtempest", "_pgtempest", "copyright", "docs/setup.md",
				"prometheus/alerts.yml", "grafana/dashboard.json", "zabbix/template.yaml",
			} {
				if !strings.Contains(listing, file) {
					t.Errorf("%s is not in\n%s", file, listing)
				}
			}
		}
	}
}

// exercise runs the demo and a setup with an installed program, away from the checkout.
func exercise(t *testing.T, program string) *pgtest.Cluster {
	commit := output(t, exec.Command("git", "rev-parse", "--short=12", "HEAD"))
	if version := output(t, exec.Command(program, "--version")); !strings.Contains(version, commit) {
		t.Errorf("%q does not tell commit %s", version, commit)
	}
	demo := exec.Command(program, "demo")
	demo.Dir = "/"
	term := pgtest.NewTerminal(t, demo, 80, 24)
	term.Await("Catalog of erp", "pg_class", "▲ erp: ")
	term.Press("q")
	if term.Wait() != 0 {
		t.Errorf("the demo ended badly:\n%s", term.Screen())
	}

	c := pgtest.Start(t)
	setup := c.Pgtempest("setup", "--yes", "--role", pgtest.App)
	setup.Path, setup.Dir = program, "/"
	output(t, setup)
	expectRAM(t, c)
	return c
}

func expectRAM(t *testing.T, c *pgtest.Cluster) {
	t.Helper()
	app := c.App()
	app.Exec("CREATE TEMP TABLE t (id int)")
	var stat unix.Statfs_t
	pgtest.Must(t, unix.Statfs(c.DataDir()+"/"+pgtest.Value[string](app, "select pg_relation_filepath('t')"), &stat))
	if stat.Type != unix.TMPFS_MAGIC {
		t.Error("a new temp table is not in RAM")
	}
}

func TestAPackageInstallsAndItsRemovalLeavesTheRAMDisk(t *testing.T) {
	rpm := []string{"rpm", "--dbpath", t.TempDir(), "--nodeps"} // this machine's /bin/sh is in no rpm database
	rpmArch := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	t.Run("deb", func(t *testing.T) {
		deb := built(t, "*_"+runtime.GOARCH+".deb")
		installAndRemove(t, []string{"dpkg", "--path-include=*", "--install", deb}, []string{"dpkg", "--purge", "pgtempest"})
	})
	t.Run("rpm", func(t *testing.T) {
		install := slices.Concat(rpm, []string{"--install", built(t, "*."+rpmArch+".rpm")})
		installAndRemove(t, install, slices.Concat(rpm, []string{"--erase", "pgtempest"}))
	})
}

func installAndRemove(t *testing.T, install, remove []string) {
	pgtest.NeedRoot(t)
	pgtest.Program(t) // built before /usr is covered
	// The installer works on copies of the machine's directories, and cannot reach its systemd.
	scratch := pgtest.Folder(t).Path
	for _, dir := range []string{"/usr", "/var/lib/dpkg", "/var/log", "/var/cache"} {
		upper, work := scratch+dir+"/upper", scratch+dir+"/work"
		pgtest.Must(t, errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)))
		pgtest.Must(t, unix.Mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work))
		t.Cleanup(func() { pgtest.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	pgtest.Must(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	t.Cleanup(func() { pgtest.Must(t, unix.Unmount("/run", unix.MNT_DETACH)) })

	output(t, exec.Command(install[0], install[1:]...))
	manual := pgtest.Finish(t, exec.Command("man", "--warnings", "pgtempest"))
	if manual.Stderr != "" || !strings.Contains(manual.Stdout, "--standbys-ready") {
		t.Errorf("the manual: %+v", manual)
	}
	c := exercise(t, "/usr/bin/pgtempest")
	fstab, err := os.ReadFile(c.Fstab)
	pgtest.Must(t, err)

	output(t, exec.Command(remove[0], remove[1:]...))
	if _, err := os.Stat("/usr/bin/pgtempest"); err == nil {
		t.Error("the program is still there")
	}
	expectRAM(t, c)
	if after, _ := os.ReadFile(c.Fstab); string(after) != string(fstab) {
		t.Error("fstab changed")
	}
}

func TestTheOtherArchitecturesBinarySetsUpAndCounts(t *testing.T) {
	other := map[string][2]string{"amd64": {"arm64", "qemu-aarch64"}, "arm64": {"amd64", "qemu-x86_64"}}[runtime.GOARCH]
	c := pgtest.Start(t)
	emulated := func(args ...string) string {
		native := c.Pgtempest(args...)
		cmd := exec.Command(other[1], append([]string{built(t, "pgtempest-linux-"+other[0])}, native.Args[1:]...)...)
		cmd.Env = native.Env
		return output(t, cmd)
	}
	emulated("setup", "--yes", "--role", pgtest.App)
	app := c.App()
	app.Exec("CREATE TEMP TABLE held AS SELECT 1")
	status := emulated("status", "--json")
	if !strings.Contains(status, `"files_in_ram": 1,`) || !strings.Contains(status, `"temp_bytes": 8192`) {
		t.Errorf("one file of 8192 bytes is not in\n%s", status)
	}
	app.Close()
	emulated("undo", "--yes")
	if fstab, _ := os.ReadFile(c.Fstab); string(fstab) != pgtest.Fstab {
		t.Errorf("undo left fstab as %q", fstab)
	}
}

func TestGoInstallsFromAGitURL(t *testing.T) {
	const module = "github.com/pgtempest/pgtempest"
	home := pgtest.Folder(t).Path
	install := exec.Command("go", "install", module+"/cmd/pgtempest@"+output(t, exec.Command("git", "rev-parse", "HEAD")))
	install.Dir = home
	install.Env = append(os.Environ(), "GOBIN="+home, "GOMODCACHE="+home+"/modules", "GOFLAGS=-modcacherw", "GOPRIVATE="+module, "GOSUMDB=off",
		"GOPROXY=file://"+output(t, exec.Command("go", "env", "GOMODCACHE"))+"/cache/download,"+output(t, exec.Command("go", "env", "GOPROXY")),
		"GIT_CONFIG_COUNT=2", "GIT_CONFIG_KEY_0=url.file://"+output(t, exec.Command("git", "rev-parse", "--show-toplevel"))+".insteadOf",
		"GIT_CONFIG_VALUE_0=https://"+module, "GIT_CONFIG_KEY_1=protocol.file.allow", "GIT_CONFIG_VALUE_1=always", "GIT_ALLOW_PROTOCOL=file")
	output(t, install)
	exercise(t, home+"/pgtempest")
}
