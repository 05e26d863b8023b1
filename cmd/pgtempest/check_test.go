package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/pgtest"
	"github.com/pgtempest/pgtempest/internal/sandbox"
)

func wantVerdict(t *testing.T, c *pgtest.Cluster, flags string, code int, pattern string) {
	t.Helper()
	result := pgtest.Finish(t, c.Pgtempest(strings.Fields("check --timeout 90 "+flags)...))
	line := regexp.MustCompile(`^PGTEMPEST [A-Z]+ - [^|\n]+( \|( \w+=[\d.]+[%B]?;[\d.]*;[\d.]*;0(;100)?)+)?\n$`)
	if result.Code != code || result.Stderr != "" || !line.MatchString(result.Stdout) || !regexp.MustCompile(pattern).MatchString(result.Stdout) {
		t.Errorf("check %s: %+v", flags, result)
	}
}

func TestCheckGivesEachVerdict(t *testing.T) {
	t.Parallel()
	c, _ := watchedCluster(t)
	wantVerdict(t, c, "", 0, `OK - RAM disk of erp is 0% full .* ram_disk_space=0%;80;95;0;100`)
	pgtest.Must(t, holdMiB(c.App(), 14))
	wantVerdict(t, c, "", 1, `WARNING - RAM disk of erp is 88% full \(14 MiB of 16 MiB\)`)
	wantVerdict(t, c, "--critical 70,5% --warning-files 100k", 2, `CRITICAL - .*%;70.5;70.5;.* files_on_disk=0;100000;;0`)

	watch := startDaemon(t, c.Pgtempest("watch", "--grow-to", "64M"))
	watch.logs("Grew")
	wantVerdict(t, c, "", 0, `OK - RAM disk of erp is 22% full \(14 MiB of 64 MiB\)`)
	c.Stop(sandbox.Fast)
	wantVerdict(t, c, "", 3, `UNKNOWN - no PostgreSQL server at`)
}

func TestCheckCallsWrongUsageUnknown(t *testing.T) {
	t.Parallel()
	c := pgtest.Empty(t, pgtest.BinDir(t))
	for flags, says := range map[string]string{
		"-w 80 -c 90": "thresholds are --warning and --critical", "--warning 120": "below 100", "--warning nan": "below 100",
		"--warning 90 --critical 80": "swap them", "--critical-catalog 2": "2M or 2G", "--ignore bloat": "catalog-bloat",
		"--refresh 0": "out of range", "a b": "more than one database",
	} {
		wantVerdict(t, c, flags, 3, "UNKNOWN - .*"+says)
	}
}

func TestCheckSeesBloat(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t, "autovacuum = off")
	c.App().Exec(`DO $$ BEGIN FOR i IN 1..150 LOOP
		EXECUTE (SELECT 'CREATE TEMP TABLE wide (' || string_agg('c' || g || ' int', ',') || ')' FROM generate_series(1, 1000) g);
		DROP TABLE wide; COMMIT; END LOOP; END $$`)
	if result := pgtest.Finish(t, c.Pgtempest("check")); result.Code != 1 || !strings.Contains(result.Stdout, "[catalog-bloat]") {
		t.Errorf("%+v", result)
	}
}
