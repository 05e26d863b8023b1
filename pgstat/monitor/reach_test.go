package monitor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/pgstat"
)

func contained(t *testing.T) *pgtest.Cluster {
	pgtest.NeedRoot(t)
	c := pgtest.Start(t)
	c.Contain()
	return c
}

func TestFromAnotherHostSQLGivesWhatItCan(t *testing.T) {
	t.Parallel()
	c := contained(t)
	holder(c, pgtest.App, 100)
	path := c.MountByHand("fast", "8m")
	inRAM, bytes := holder(c, pgtest.Superuser, 1000)
	spill(t, c)
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		ram, disk := walk(t, path, tempName), walk(t, c.DataDir(), tempName)
		return errors.Join(is("files", s.TempFiles, pgstat.Split{InRAM: ram.Files, OnDisk: disk.Files}),
			is("bytes", s.TempBytes, pgstat.Split{InRAM: ram.Bytes, OnDisk: disk.Bytes}),
			is("spills", s.Spills, pgstat.Spills{Usage: walk(t, c.Home, spillName)}),
			holds(s.Server.Value.VersionNum < 160000 || sessionOf(s, inRAM.PID).TempBytes.InRAM == bytes, s.Sessions),
			holds(strings.Contains(s.Host.Missing.Error(), "another host") && strings.Contains(s.RAMDisks.Missing.Error(), "another host"), s))
	})
}

func TestTheGrantsThatItNamesAreEnough(t *testing.T) {
	t.Parallel()
	c := contained(t)
	other, bytes := holder(c, pgtest.Superuser, 100)
	m := watch(t, c.AppString())
	s := await(t, m, func(s pgstat.Snapshot) error {
		seen := sessionOf(s, other.PID)
		return holds(
			s.Focused().Catalogs.Known() && s.Focused().Churn.Known() && seen.User == "postgres" && seen.State == "" && !seen.TempKnown &&
				strings.Contains(s.Waits.Missing.Error(), "GRANT") && strings.Contains(s.TempFiles.Missing.Error(), "GRANT"),
			s,
		)
	})
	for _, problem := range []string{s.Waits.Missing.Text, s.TempFiles.Missing.Text} {
		_, grant, _ := strings.Cut(problem, "needs ")
		c.Connect("postgres", pgtest.Superuser).Exec(grant)
		c.Admin().Exec(grant)
	}
	await(t, m, func(s pgstat.Snapshot) error {
		return errors.Join(is("bytes", s.TempBytes, pgstat.Split{OnDisk: bytes}), holds(s.Waits.Known() && s.Spills.Known(), s))
	})
	if strings.Contains(c.Log(), "permission denied") {
		t.Error("the server's log has refusals")
	}
}

func TestAStandbyIsWatchedToo(t *testing.T) {
	t.Parallel()
	primary := pgtest.StartFresh(t, pgtest.BinDir(t))
	standby := pgtest.Empty(t, pgtest.BinDir(t))
	primary.Run("pg_basebackup", "-D", standby.DataDir(), "-R", "-c", "fast", "--no-sync")
	standby.Up()
	reader := standby.App()
	await(t, watch(t, standby.AdminString()), func(s pgstat.Snapshot) error {
		return errors.Join(is("files", s.TempFiles, pgstat.Split{}), is("churn", s.Focused().Churn, pgstat.Churn{}),
			holds(s.Server.Value.InRecovery && s.Focused().Catalogs.Known() && s.Waits.Known() && sessionOf(s, reader.PID).TempKnown, s))
	})
}

func TestNothingIsLeftBehindInAPooler(t *testing.T) {
	t.Parallel()
	program, err := exec.LookPath("/usr/sbin/pgbouncer")
	pgtest.Need(t, err == nil, "pgbouncer")
	c := pgtest.Start(t)
	// The pooler's backend takes the slot before the holder's, so the order of the slots does not tell that one.
	earlier := c.App()
	session, bytes := holder(c, pgtest.App, 100)
	earlier.Close()
	pgtest.Until(t, "the slot is free", func() bool {
		return pgtest.Value[bool](session, "select not exists (select from pg_stat_activity where pid = $1)", earlier.PID)
	})
	ini := c.Folder.Path + "/pgbouncer.ini"
	pgtest.Must(t, os.WriteFile(ini, fmt.Appendf(nil, "[databases]\nerp = host=%s user=postgres\n[pgbouncer]\n"+
		"unix_socket_dir = %[1]s\nlisten_port = 6432\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n", c.Home), 0o644))
	pooler := c.Command(t.Context(), program, "-q", ini)
	pgtest.Must(t, pooler.Start())
	t.Cleanup(func() { _ = pooler.Wait() }) // the test's context kills it

	pooled := "port=6432 dbname=erp user=postgres default_query_exec_mode=exec host=" + c.Home
	var neighbour *pgx.Conn
	pgtest.Eventually(t, func() (err error) {
		neighbour, err = pgx.Connect(t.Context(), pooled)
		return err
	})
	defer neighbour.Close(t.Context())
	state := func() (state string) {
		pgtest.Must(t, neighbour.QueryRow(t.Context(), `select concat(pg_backend_pid(), (select count(*) from pg_prepared_statements),
			(select string_agg(name || '=' || setting, ' ') from pg_settings where name <> 'application_name'))`).Scan(&state))
		return state
	}
	before := state()
	await(t, watch(t, pooled), func(s pgstat.Snapshot) error {
		return holds(
			s.Waits.Known() && s.Focused().Catalogs.Known() && s.Focused().Churn.Known() && sessionOf(s, session.PID).TempBytes.OnDisk == bytes,
			s)
	})
	if after := state(); after != before {
		t.Errorf("the pooled session was\n%s\nand is now\n%s", before, after)
	}
}

func TestAVersionFromTheFutureIsWatched(t *testing.T) {
	t.Parallel()
	c := pgtest.StartFresh(t, pgtest.BinDirOf(t, 18))
	for _, database := range []string{"postgres", pgtest.Database} {
		c.Connect(database, pgtest.Superuser).Exec("ALTER FUNCTION current_setting(text) RENAME TO real_setting",
			`CREATE FUNCTION pg_catalog.current_setting(text) RETURNS text
			 RETURN CASE $1 WHEN 'server_version_num' THEN '250003' ELSE pg_catalog.real_setting($1) END`)
	}
	session, bytes := holder(c, pgtest.App, 100)
	await(t, watch(t, c.AdminString()), func(s pgstat.Snapshot) error {
		return holds(s.Server.Value.String() == "PostgreSQL 25.3 primary" && sessionOf(s, session.PID).TempBytes.OnDisk == bytes &&
			s.Waits.Known() && s.Focused().Churn.Known() && s.Focused().Catalogs.Known(), s)
	})
}
