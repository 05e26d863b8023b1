package ramdisk_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

// obey runs the SQL that a hand-over asks for.
func (r *rig) obey(plan *provision.Plan, want ...string) {
	r.t.Helper()
	instructions := stepOf(r.t, plan, "hand-over").Commands
	r.whenWaiting(plan, "hand-over", func(detail string) {
		wantText(r.t, detail, want...)
		r.sql(instructions...)
	})
}

func TestOverridesAreHandedOver(t *testing.T) {
	r := start(t)
	r.sql("ALTER ROLE erp_app SET temp_tablespaces = ''", "ALTER ROLE erp_app IN DATABASE erp SET temp_tablespaces = pg_default",
		"ALTER DATABASE erp SET temp_tablespaces = ''", "ALTER DATABASE postgres SET temp_tablespaces = ''")
	plan := r.impatient().plan(ramdisk.Spec{Roles: []string{pgtest.App}})
	wantText(t, strings.Join(plan.Warnings, "\n"), "role erp_app has a value of its own")
	wantFailure(t, plan.Apply(t.Context(), nil), "ALTER ROLE erp_app RESET temp_tablespaces;")
	r.wantInRAM(pgtest.Database, pgtest.App, false)
	r.obey(r.plan(ramdisk.Spec{}), `ALTER ROLE erp_app IN DATABASE "erp" RESET`, `ALTER DATABASE "erp" RESET`)
	r.wantSetUp()
	if n := ask[int](r, "select count(*) from pg_db_role_setting"); n != 1 {
		t.Errorf("%d overrides are left, want the other database's", n)
	}

	// An override that names the tablespace is as good as the server-wide value.
	r.sql("ALTER SYSTEM RESET temp_tablespaces", "ALTER ROLE erp_app SET temp_tablespaces = temp_ram")
	r.reload()
	wantSteps(t, r.setup(ramdisk.Spec{Size: 8 * mib}), "remount fstab label prove")
	app, undo := r.App(), r.planUndo()
	pgtest.Must(t, undo.Apply(t.Context(), func(p provision.Progress) {
		switch step := undo.Steps[p.Step]; {
		case p.State != provision.Waiting:
		case step.ID == "hand-over":
			r.sql(step.Commands...)
		case step.ID == "drain" && !app.Conn.IsClosed():
			wantText(t, p.Detail, "at login")
			if !r.inRAM(app, "still") {
				t.Error("a session does not keep its role's setting after all")
			}
			app.Close()
		}
	}))
	if !app.Conn.IsClosed() {
		t.Error("undo did not wait for the session")
	}
	r.wantPristine()
}

func TestSessionsOfAResetOverrideAreWaitedForInLaterRuns(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	r.sql("ALTER ROLE erp_app SET temp_tablespaces = temp_ram")
	r.setup(ramdisk.Spec{})
	old := r.App()
	r.sql("ALTER ROLE erp_app RESET temp_tablespaces")
	for range 2 {
		wantFailure(t, r.impatient().planUndo().Apply(t.Context(), nil), "at login", fmt.Sprint("pid ", old.PID))
	}
	old.Close()
	reconnected := r.App()
	r.undo()
	r.wantPristine()
	reconnected.Exec("CREATE TEMP TABLE t (id int)")
}

func TestSuperusersOwnSettingsDoNotFoolTheProof(t *testing.T) {
	r := start(t)
	r.sql("ALTER ROLE postgres SET temp_tablespaces = pg_default", "ALTER DATABASE erp SET search_path = public, pg_catalog",
		"CREATE VIEW public.pg_settings AS SELECT 1/0 AS trap", "CREATE VIEW public.pg_tablespace AS SELECT 1/0 AS trap")
	r.target.Server = pgtest.Parse(r.t, connect.With(r.AdminString(), "options", "-c temp_tablespaces=pg_default"))
	r.setup(ramdisk.Spec{})
	if app := r.App(); !r.inRAM(app, "witness") {
		t.Error("the application's table is on disk")
	}
}

func TestProofFailsWhenTheApplicationStaysOnDisk(t *testing.T) {
	r := start(t)
	plan := r.plan(ramdisk.Spec{})
	wantFailure(t, plan.Apply(t.Context(), func(p provision.Progress) {
		if p.State == provision.Started && plan.Steps[p.Step].ID == "prove" {
			r.sql("REVOKE ALL ON TABLESPACE temp_ram FROM PUBLIC")
		}
	}), `as role "erp_app"`, "went to base/")
}

func TestNobodyIsSentToARAMDiskThatTheServerCannotUse(t *testing.T) {
	r := start(t)
	plan := r.plan(ramdisk.Spec{})
	wantFailure(t, plan.Apply(t.Context(), func(p provision.Progress) {
		if p.State == provision.Done && plan.Steps[p.Step].ID == "mount" {
			pgtest.Must(t, os.Chmod(r.mount().Mountpoint, 0))
		}
	}), "cannot use", "SELinux")
	r.wantInRAM(pgtest.Database, pgtest.App, false)
}

func TestOtherTablespacesInTheSettingAreHandedOver(t *testing.T) {
	r := start(t)
	r.Run("/bin/mkdir", r.Home+"/ssd")
	r.sql(`CREATE TABLESPACE "Fast, SSD" LOCATION '`+r.Home+`/ssd'`, `ALTER SYSTEM SET temp_tablespaces = "Fast, SSD"`)
	r.reload()
	r.obey(r.plan(ramdisk.Spec{}), "ALTER SYSTEM SET temp_tablespaces = temp_ram;")
	r.wantSetUp()

	r.sql(`ALTER SYSTEM SET temp_tablespaces = TEMP_RAM, "Fast, SSD"`)
	r.reload()
	wantSteps(t, r.plan(ramdisk.Spec{}), "probe hand-over prove")
	wantText(t, strings.Join(r.undo().Afterwards, "\n"), `was "Fast, SSD"`)
	if got := ask[string](r, "show temp_tablespaces"); got != `"Fast, SSD"` {
		t.Errorf("temp_tablespaces is now %s", got)
	}
}

func TestOwnedConfigurationIsHandedOver(t *testing.T) {
	for name, owner := range map[string]struct {
		claim   func(*rig)
		on, off string
	}{
		"ALTER SYSTEM forbidden": {func(r *rig) {
			if ask[bool](r, "select current_setting('allow_alter_system', true) is null") {
				r.Run("/bin/chmod", "400", r.DataDir()+"/postgresql.auto.conf")
			} else {
				r.Configure("allow_alter_system = off")
				r.reload()
			}
		}, "postgresql.conf, or in whatever writes it:\ntemp_tablespaces = 'temp_ram'", "temp_tablespaces = ''"},
		"a link to /dev/null": {func(r *rig) { r.Run("/bin/ln", "-sf", "/dev/null", r.DataDir()+"/postgresql.auto.conf") },
			"temp_tablespaces = 'temp_ram'", "temp_tablespaces = ''"},
		"a read-only mount": {func(r *rig) {
			auto := r.DataDir() + "/postgresql.auto.conf"
			pgtest.Must(r.t, unix.Mount(auto, auto, "", unix.MS_BIND, ""))
			pgtest.Must(r.t, unix.Mount("", auto, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		}, "temp_tablespaces = 'temp_ram'", "temp_tablespaces = ''"},
		"Patroni": {(*rig).underPatroni,
			"patronictl edit-config --pg temp_tablespaces=temp_ram", "patronictl edit-config"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			owner.claim(r)
			r.whenWaiting(r.plan(ramdisk.Spec{}), "hand-over", func(detail string) {
				wantText(t, detail, owner.on)
				r.Configure("temp_tablespaces = 'temp_ram'")
				r.reload()
			})
			r.wantSetUp()
			r.whenWaiting(r.planUndo(), "hand-over", func(detail string) {
				wantText(t, detail, owner.off)
				r.Configure("temp_tablespaces = ''")
				r.reload()
			})
			auto, _ := os.ReadFile(r.DataDir() + "/postgresql.auto.conf")
			if strings.Contains(string(auto), "temp_tablespaces") || len(r.mounts()) > 0 {
				t.Errorf("mounts: %v; postgresql.auto.conf:\n%s", r.mounts(), auto)
			}
		})
	}
}

func TestCommandLineIsHandedOverAcrossARestart(t *testing.T) {
	r := start(t)
	r.Stop(sandbox.Fast)
	r.Up("temp_tablespaces=")
	r.whenWaiting(r.plan(ramdisk.Spec{}), "hand-over", func(detail string) {
		wantText(t, detail, "-c temp_tablespaces=temp_ram")
		r.Stop(sandbox.Fast)
		r.Up("temp_tablespaces=temp_ram")
	})
	r.wantSetUp()
}

func TestReviewListsWhatTheReloadWouldAlsoApply(t *testing.T) {
	r := start(t, "work_mem = '0.5GB'", "temp_buffers = 2048", "checkpoint_timeout = '10 min'", "log_checkpoints = yes",
		"random_page_cost = 1.10",
		"log_file_mode = 0600", "synchronous_commit = TRUE", "vacuum_cost_delay = 500us", "lock_timeout = 1min", "statement_timeout = 1h",
		"jit = on",
		`search_path = '"$user",public'`, "myapp.mode = 'a'", "datestyle = 'dmy'", "log_min_messages = debug", "timezone = 'utc'",
		"log_min_messages = warning",
		"include_if_exists = 'extra.conf'", "client_min_messages = debug")
	pending := func() string {
		for _, warning := range r.plan(ramdisk.Spec{}).Warnings {
			if strings.Contains(warning, "reload") {
				return warning
			}
		}
		return ""
	}
	extra := r.DataDir() + "/extra.conf"
	pgtest.Must(t, os.WriteFile(extra, []byte("effective_cache_size = 1GB\n"), 0o644))
	r.reload()
	if got := pending(); got != "" {
		t.Errorf("nothing is pending, but: %s", got)
	}

	pgtest.Must(t, os.Remove(extra))
	r.Configure("work_mem = 8MB", "shared_buffers = 20MB", "myapp.mode = 'b'", "archive_command = 'upload --key s3cret'")
	r.Run("/usr/bin/touch", "-d", "1 hour", r.DataDir()+"/pg_hba.conf")
	got := pending()
	wantText(t, got, "work_mem = 8MB (", "postgresql.conf line", "myapp.mode", "effective_cache_size goes back", "pg_hba.conf was edited")
	if strings.Contains(got, "s3cret") || strings.Contains(got, "shared_buffers") {
		t.Errorf("it shows a secret, or a change that needs a restart: %s", got)
	}

	r.Configure("half edited = = ")
	r.refusesSetup(ramdisk.Spec{}, "syntax error", "postgresql.conf line")
}

// underPatroni leaves the file that Patroni would, and its settings on the command line.
func (r *rig) underPatroni() {
	r.Run("/usr/bin/touch", r.DataDir()+"/patroni.dynamic.json")
	r.Stop(sandbox.Fast)
	r.Up("cluster_name=main", "wal_log_hints=on")
}

func TestRestoredCopyIsNotTakenForPatroni(t *testing.T) {
	r := start(t)
	r.Run("/usr/bin/touch", r.DataDir()+"/patroni.dynamic.json")
	r.impatient().setup(ramdisk.Spec{})
	r.wantSetUp()
}

func TestUndoUnderPatroniTakesBackAlterSystem(t *testing.T) {
	r := start(t)
	r.setup(ramdisk.Spec{})
	r.underPatroni()
	r.undo()
	r.wantPristine()
}

func TestPatroniKeepsTheQuotesOfAName(t *testing.T) {
	r := start(t)
	r.sql("ALTER SYSTEM SET temp_tablespaces = ''")
	r.underPatroni()
	commands := stepOf(t, r.plan(ramdisk.Spec{Name: "Temp"}), "hand-over").Commands
	wantText(t, strings.Join(commands, "\n"), "ALTER SYSTEM RESET", quote.Shell(`temp_tablespaces='"Temp"'`))
}

func TestPatroniIsAskedForOneChange(t *testing.T) {
	pgtest.NeedRoot(t)
	t.Parallel()
	primary := rigOn(t, pgtest.StartFresh(t, pgtest.BinDir(t)))
	standby, spec := primary.standbyWithOwnVolume()
	spec.StandbysReady = true
	primary.underPatroni()
	standby.underPatroni()
	standby.impatient().inside(order{Spec: spec})
	primary.whenWaiting(primary.plan(spec), "hand-over", func(string) {
		primary.Configure("temp_tablespaces = 'temp_ram'")
		primary.reload()
	})
	primary.withDatabases("crm")
	spec.Databases = []string{"crm"}
	primary.impatient().setup(spec)
	primary.wantInRAM("crm", pgtest.App, true)
}
