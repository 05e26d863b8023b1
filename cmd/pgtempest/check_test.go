package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

func wantCheck(t *testing.T, c *pgtest.Cluster, flags string, code int, pattern string) {
	t.Helper()
	result := pgtest.Finish(t, c.Pgtempest(strings.Fields("check --timeout 90 "+flags)...))
	line := regexp.MustCompile(`^PGTEMPEST [A-Z]+ - [^|\n]+( \|( \w+=[\d.]+[%B]?;[\d.]*;[\d.]*;0(;100)?)+)?\n$`)
	if result.Code != code || result.Stderr != "" || !line.MatchString(result.Stdout) ||
		!regexp.MustCompile(pattern).MatchString(result.Stdout) {
		t.Errorf("check %s: %+v", flags, result)
	}
}

func TestCheckGivesEachVerdict(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	wantCheck(t, c, "", 0, `OK - RAM disk of erp is 0% full .* ram_disk_space=0%;80;95;0;100`)
	pgtest.Must(t, holdMiB(c.App(), 14))
	wantCheck(t, c, "", 1, `WARNING - RAM disk of erp is 88% full \(14 MiB of 16 MiB\)`)
	wantCheck(t, c, "--critical 70,5% --warning-files 100k", 2, `CRITICAL - .*%;70.5;70.5;.* files_on_disk=0;100000;;0`)

	watch := startDaemon(t, c.Pgtempest("watch", "--grow-to", "64M"))
	watch.logs("Grew")
	wantCheck(t, c, "", 0, `OK - RAM disk of erp is 22% full \(14 MiB of the 64 MiB that it may grow to\)`)
	c.Stop(sandbox.Fast)
	wantCheck(t, c, "", 3, `UNKNOWN - no PostgreSQL server at`)
}

func TestCheckSaysWhatItCouldNotCheck(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	c.Admin() // a session that the plain role may not see
	wantCheck(t, c, "-U "+pgtest.App, 0, `OK - .*, not checked: .*lock-manager-waits.*needs GRANT`)

	// In a pid namespace of its own, check sees the server as a remote one.
	local := c.Pgtempest("check", "--timeout", "90")
	remote := exec.Command(
		"unshare",
		append([]string{"--pid", "--fork", "--mount-proc"}, append(local.Args, "--warning", "0", "--critical", "0")...)...)
	remote.Env = local.Env
	if result := pgtest.Finish(t, remote); result.Code != 0 || !regexp.MustCompile(`not checked: .*setup-drift`).MatchString(result.Stdout) {
		t.Errorf("from another host: %+v", result)
	}

	records, _ := filepath.Glob(c.StateDir + "/setup-*.json")
	pgtest.Must(t, os.WriteFile(records[0], []byte("{"), 0o644))
	result := pgtest.Finish(t, c.Pgtempest("check", "--timeout", "90"))
	if result.Code == 0 || !strings.Contains(result.Stdout, "setup-drift") {
		t.Errorf("with a damaged record: %+v", result)
	}
}

func TestCheckCallsWrongUsageUnknown(t *testing.T) {
	t.Parallel()
	c := pgtest.Empty(t, pgtest.BinDir(t))
	for flags, says := range map[string]string{
		"-w 80 -c 90": "thresholds are --warning and --critical", "--warning 120": "below 100", "--warning nan": "below 100",
		"--warning 90 --critical 80": "swap them", "--critical-catalog 2": "2M or 2G", "--ignore bloat": "catalog-bloat",
		"--refresh 0": "out of range", "a b c": "too many arguments",
	} {
		wantCheck(t, c, flags, 3, "UNKNOWN - .*"+says)
	}
}

func TestCheckSeesBloat(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	c.App().Exec(`DO $$ BEGIN FOR i IN 1..150 LOOP
		EXECUTE (SELECT 'CREATE TEMP TABLE wide (' || string_agg('c' || g || ' int', ',') || ')' FROM generate_series(1, 1000) g);
		DROP TABLE wide; COMMIT; END LOOP; END $$`)
	result := pgtest.Finish(t, c.Pgtempest("check", "--timeout", "90"))
	if result.Code != 1 || !strings.Contains(result.Stdout, "[catalog-bloat]") {
		t.Errorf("%+v", result)
	}
}
