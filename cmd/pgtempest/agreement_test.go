package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/doctor"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// The same 14 MiB on a RAM disk that is set to 16 MiB is no finding, a warning or critical, depending on its protection.
func TestAllCommandsAgreeAboutARAMDisk(t *testing.T) {
	t.Parallel()
	c, path := watchedCluster(t)
	observer := startDaemon(t, c.Pgtempest("watch", "--read-only", "--listen", "0", "--refresh", "250ms"))

	grower := startDaemon(t, c.Pgtempest("watch", "--grow-to", "128M"))
	grower.logs("Protecting")
	app := c.App()
	pgtest.Must(t, holdMiB(app, 12))
	grower.logs("Grew")
	pgtest.Must(t, holdMiB(app, 2))
	observer.serves(`^pgtempest_ram_disk_used_bytes\{.*\} 14\d{6}$`)
	wantAgreement(t, c, observer, "", 0)

	// A watch that is suspended protects nothing, and another takes over.
	pgtest.Must(t, grower.cmd.Process.Signal(syscall.SIGSTOP))
	pgtest.Until(t, "the protection has run out", func() bool {
		protections, err := protection.List(state.Dir(c.StateDir))
		return err == nil && len(protections) == 0
	})
	pgtest.Must(t, safedir.Remount(path, setup.LimitsFor(16<<20))) // only now is the watch sure to have stopped
	wantAgreement(t, c, observer, "warning", 1)

	startDaemon(t, c.Pgtempest("watch", "--grow-to", "17M")).logs("it is at its ceiling")
	wantAgreement(t, c, observer, "critical", 2)
	_ = grower.end(syscall.SIGKILL)
}

// wantAgreement asks every command about ram-disk-filling. An empty severity means no finding.
func wantAgreement(t *testing.T, c *pgtest.Cluster, watch *daemon, severity string, checkCode int) {
	t.Helper()
	var doctorSays, fixSays, checkSays pgtest.Result
	var commands sync.WaitGroup
	commands.Go(func() { doctorSays = pgtest.Finish(t, c.Pgtempest("doctor", "--json")) })
	commands.Go(func() { fixSays = pgtest.Finish(t, c.Pgtempest("fix", diagnose.RAMDiskFilling, "--dry-run", "--json")) })
	commands.Go(func() { checkSays = pgtest.Finish(t, c.Pgtempest("check", "--timeout", "90")) })
	commands.Wait()

	var document doctor.JSON
	pgtest.Must(t, json.Unmarshal([]byte(doctorSays.Stdout), &document))
	found := ""
	for _, f := range document.Findings {
		if f.ID == diagnose.RAMDiskFilling {
			found = f.Severity
		}
	}
	if found != severity {
		t.Errorf("doctor finds %q, want %q: %+v", found, severity, doctorSays)
	}
	resizes := strings.Contains(fixSays.Stdout, `"remount"`)
	if fixSays.Code != 0 || resizes != (severity != "") {
		t.Errorf("for %q, fix says %+v", severity, fixSays)
	}
	if checkSays.Code != checkCode {
		t.Errorf("for %q, check says %+v", severity, checkSays)
	}
	metric := regexp.MustCompile(`id="ram-disk-filling",severity="(\w+)"|\z`)
	pgtest.Eventually(t, func() error {
		found := metric.FindStringSubmatch(watch.serves(`^pgtempest_ram_disk_limit_bytes`))[1]
		if found != severity {
			return fmt.Errorf("watch finds %q, want %q", found, severity)
		}
		return nil
	})
}
