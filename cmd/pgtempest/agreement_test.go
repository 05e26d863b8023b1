package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/findings/diagnose"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/output/doctor"
)

// The same 14 MiB on a RAM disk of 16 MiB is no finding, a warning or critical, depending on its protection.
func TestAllCommandsAgreeAboutARAMDisk(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	observer := startDaemon(t, c.Pgtempest("watch", "--listen", "0", "--refresh", "250ms"))

	// This watch is paused, so the disk is protected but has not grown yet.
	grower := startDaemon(t, c.Pgtempest("watch", "--grow-to", "128M"))
	grower.logs("Protecting")
	pgtest.Must(t, grower.cmd.Process.Signal(syscall.SIGSTOP))
	pgtest.Must(t, holdMiB(c.App(), 14))
	observer.serves(`^pgtempest_ram_disk_used_bytes\{.*\} 14\d{6}$`)
	wantAgreement(t, c, observer, "", 0)

	_ = grower.end(syscall.SIGKILL)
	wantAgreement(t, c, observer, "warning", 1)

	startDaemon(t, c.Pgtempest("watch", "--grow-to", "16M")).logs("Cannot grow")
	wantAgreement(t, c, observer, "critical", 2)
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
	if resizes := strings.Contains(fixSays.Stdout, `"remount"`); fixSays.Code != 0 || resizes != (severity != "") {
		t.Errorf("for %q, fix says %+v", severity, fixSays)
	}
	if checkSays.Code != checkCode {
		t.Errorf("for %q, check says %+v", severity, checkSays)
	}
	metric := regexp.MustCompile(`id="ram-disk-filling",severity="(\w+)"|\z`)
	pgtest.Eventually(t, func() error {
		if found := metric.FindStringSubmatch(watch.serves(`^pgtempest_ram_disk_limit_bytes`))[1]; found != severity {
			return fmt.Errorf("watch finds %q, want %q", found, severity)
		}
		return nil
	})
}
