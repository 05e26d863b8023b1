//go:build zabbix

package zabbix

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const oddName = `Бухгалтерия "Север", a\b`

func TestZabbixDiscoversAndFires(t *testing.T) {
	c := pgtest.Start(t)
	c.Admin().Exec("CREATE DATABASE " + pgx.Identifier{oddName}.Sanitize())
	c.Connect(oddName, pgtest.Superuser).Exec("CREATE TEMP TABLE held AS SELECT 1")
	if result := pgtest.Finish(t, c.Pgtempest("setup", "--size", "16M", "--role", pgtest.App, "--no-service", "--yes")); result.Code != 0 {
		t.Fatalf("setup: %+v", result)
	}
	setups, err := state.Dir(c.StateDir).Setups()
	pgtest.Must(t, err)
	disk := setups[0].Databases[0].MountPath

	z, port := startSite(t), freePort(t)
	watch := c.Pgtempest("watch", "--listen", port)
	watch.Env = slices.DeleteFunc(watch.Env, func(variable string) bool { return variable == "PGDATABASE="+pgtest.Database })
	start(t, watch)
	z.importTemplate()
	z.addHost("http://127.0.0.1:" + port + "/metrics")
	z.importTemplate() // as after an upgrade

	var names []string
	for _, s := range scopes[:3] {
		for _, one := range s.items() {
			names = append(names, one.Name)
		}
	}
	z.awaitValues(pgtest.Database, names...)
	z.awaitValues(oddName, "Database {#DATABASE}: temp tables on disk")
	z.awaitProblems()

	// A warning takes 15 minutes to fire, so only its item is looked at.
	pgtest.Must(t, os.WriteFile(c.Fstab, []byte(pgtest.Fstab), 0o644))
	z.awaitList(`SELECT DISTINCT name FROM items JOIN history USING (itemid) WHERE name LIKE 'Finding setup-drift%' AND value = 1`,
		"Finding setup-drift: warning")

	ballast := disk + "/ballast"
	filled := time.Now()
	pgtest.Must(t, os.WriteFile(ballast, make([]byte, pgtest.RoomUpTo(t, disk, 0.97)), 0o600))
	const full = "The RAM disk of erp on db1 is nearly full and cannot grow"
	z.awaitProblems(full)
	// This one is discovered, and then has to last.
	z.awaitProblems(full, "ram-disk-filling on db1")
	if took := time.Since(filled); took < 30*time.Second {
		t.Errorf("a trigger that waits for 30s fired after %v", took)
	}
	z.awaitProblems("The RAM disk of erp on db1 holds most of what it can", full, "ram-disk-filling on db1")
	pgtest.Must(t, os.Remove(ballast))
	z.awaitProblems()

	// Zabbix tells of a bad pattern or expression only in these columns.
	z.awaitList(`SELECT key_ || ': ' || error FROM item_rtdata JOIN items USING (itemid) WHERE error <> ''
		UNION SELECT description || ': ' || error FROM triggers WHERE state <> 0`)
}

func (z *site) importTemplate() {
	source, err := os.ReadFile(templateFile)
	pgtest.Must(z.t, err)
	const all = `{"createMissing": true, "updateExisting": true}`
	call[bool](z, "configuration.import", `{"format": "yaml", "source": %s, "rules": {"groups": `+all+`, "templates": `+all+`,
		"items": `+all+`, "discoveryRules": `+all+`, "triggers": `+all+`}}`, string(source))
}

func (z *site) addHost(url string) {
	template := pgtest.Value[string](z.db, "SELECT hostid::text FROM hosts WHERE host = $1", templateName)
	group := pgtest.Value[string](z.db, "SELECT groupid::text FROM hstgrp WHERE name = 'Linux servers'")
	call[struct{}](z, "host.create", `{"host": "db1", "groups": [{"groupid": %s}], "templates": [{"templateid": %s}],
		"interfaces": [{"type": 1, "main": 1, "useip": 1, "ip": "127.0.0.1", "dns": "", "port": %s}],
		"macros": [{"macro": "{$PGTEMPEST.URL}", "value": %s}, {"macro": "{$PGTEMPEST.INTERVAL}", "value": "1s"}]}`,
		group, template, z.agentPort, url)
}

// awaitValues waits until each of these items of a database has a value.
func (z *site) awaitValues(database string, names ...string) {
	z.t.Helper()
	pgtest.Eventually(z.t, func() error {
		empty := pgtest.Value[[]string](z.db, `SELECT array(SELECT replace(unnest($1::text[]), '{#DATABASE}', $2)
			EXCEPT SELECT name FROM items WHERE itemid IN (SELECT itemid FROM history))`, names, database)
		if len(empty) > 0 {
			return fmt.Errorf("no value for %q", empty)
		}
		return nil
	})
}

func (z *site) awaitProblems(names ...string) {
	z.t.Helper()
	z.awaitList("SELECT name FROM problem WHERE source = 0 AND r_eventid IS NULL", names...)
}

func (z *site) awaitList(query string, want ...string) {
	z.t.Helper()
	pgtest.Eventually(z.t, func() error {
		got := pgtest.Value[[]string](z.db, "SELECT array("+query+")")
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("%s\ngot %q, want %q", query, got, want)
		}
		return nil
	})
}
