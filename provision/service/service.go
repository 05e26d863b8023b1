// Package service plans to run pgtempest watch under systemd, and to take it away.
package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

const notFollowing = "The RAM disk will no longer be unmounted when the server stops. " +
	"Run pgtempest unmount before each rewind, rebuild or restore. Patroni does those by itself, and would fail."

// PlanRunning plans to run pgtempest watch on the target as a systemd service, now and after every boot. No password is stored.
func PlanRunning(ctx context.Context, t provision.Target, options Options) (*provision.Plan, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	return t.Plan(ctx, "service", func(ctx context.Context, db *provision.DB) (*provision.Plan, error) {
		if err := checkMayManageService(t); err != nil {
			return nil, err
		}
		o, err := observe.Read(ctx, t, db, observe.Server, observe.Host, observe.Record)
		if err != nil {
			return nil, err
		}
		name := serviceOf(&o.Observed)
		p := &provision.Plan{Title: "Run pgtempest watch as the service " + string(name), Exclusive: o.Process.DataDir}
		if err := checkCeiling(ctx, p, &o.Observed, options.GrowTo); err != nil {
			return nil, err
		}
		v := service{Target: t, name: name, server: o.Process, database: options.Database, mustFollow: isTrue(options.FollowServer)}
		v.flags = options.over(name.Flags())
		if !v.follows() && !slices.Contains(name.Flags(), noFollowFlag) {
			p.Warn(notFollowing)
		}
		if isTrue(options.VacuumCatalogs) {
			p.Warn("The service will vacuum the system catalogs every few seconds while churn fills them. " +
				"That blocks no statement, but writes some WAL.")
		}
		warnOfPassword(t, p)
		p.Note("Its log: journalctl -u %s", name)
		p.Note("To remove it: %s", disableCommand(o.Process.DataDir, o.Process.Port))
		err = v.planRunning(ctx, p)
		if options.VacuumCatalogs != nil && !*options.VacuumCatalogs {
			p.Mark(state.Change{Name: state.ChangeVacuuming, Lasts: true, Undone: true})
		}
		return p, err
	})
}

// PlanRemoval plans to take the service away. It makes no connection. The server is the one in dataDir,
// or if that is empty the one that named leads to, running or not.
func PlanRemoval(ctx context.Context, t provision.Target, named connect.Config, dataDir string) (*provision.Plan, error) {
	return t.Plan(ctx, "service", func(ctx context.Context, _ *provision.DB) (*provision.Plan, error) {
		if err := checkMayManageService(t); err != nil {
			return nil, err
		}
		names, err := serviceAt(named, dataDir)
		if err != nil {
			return nil, err
		}
		p := &provision.Plan{Title: "Remove the service of this server"}
		for _, name := range names {
			planRemoval(ctx, p, name)
		}
		if p.Has("service-stop") {
			p.Warn("A full RAM disk will fail the temp tables of every session. One that has grown keeps its size until setup or a reboot.")
			p.Warn(notFollowing)
			p.Note("If there is a RAM disk, doctor warns of this until you run pgtempest setup --no-service.")
		}
		p.Note("History stays in %s.", filepath.Join(t.StateDir, "history"))
		return p, nil
	})
}

// serviceAt returns one service at most.
func serviceAt(named connect.Config, dataDir string) ([]systemd.Service, error) {
	if dataDir != "" {
		return []systemd.Service{systemd.ServiceOf(named.Port, dataDir)}, nil
	}
	server, err := named.LocalServer(systemd.DataDirs()...)
	if err == nil {
		return []systemd.Service{systemd.ServiceOf(server.Port, server.DataDir)}, nil
	}
	if !errors.Is(err, connect.ErrNoLocalServer) || !named.NamesServer() {
		return nil, err
	}
	// The server is gone, so the service of one that is still there cannot be meant.
	orphans := slices.DeleteFunc(systemd.NamedAfter(named.Port), func(s systemd.Service) bool {
		_, err := postmaster.IdentityOf(s.DataDir())
		return s.DataDir() != "" && err == nil
	})
	if len(orphans) > 1 {
		return nil, provision.Refuse("name the server with --data-dir", "several services are named after port %d", named.Port)
	}
	return orphans, nil
}

// disableCommand has the port too, since that is all that an older service knows its server by.
func disableCommand(dataDir string, port uint16) string {
	return quote.Shell("pgtempest", "watch", "--disable", "-p", fmt.Sprint(port), "--data-dir", dataDir)
}

// serviceOf also finds the service of a server that has moved, or was upgraded, since its setup.
func serviceOf(o *setup.Observed) systemd.Service {
	dataDirs := []string{o.Process.DataDir}
	if record := o.Record(); record != nil {
		dataDirs = append(dataDirs, record.DataDir)
	}
	return systemd.ServiceOf(o.Process.Port, dataDirs...)
}

func checkMayManageService(t provision.Target) error {
	switch {
	case !systemd.Running():
		return provision.Refuse("have this host's own service manager run pgtempest watch, with the same flags but for --enable",
			"this host does not run systemd")
	case os.Geteuid() != 0:
		return provision.Refuse("run pgtempest with sudo", "a system service needs root")
	}
	return t.CheckJournal()
}

func warnOfPassword(t provision.Target, p *provision.Plan) {
	config, err := pgconn.ParseConfig(t.Server.ConnString())
	if err == nil && config.Password != "" {
		p.Warn("The service gets no password. If role %s needs one, put it in root's ~/.pgpass: "+
			"until then the service records nothing, though it protects the RAM disks.", config.User)
	}
}

func checkCeiling(ctx context.Context, p *provision.Plan, o *setup.Observed, growTo *int64) error {
	if growTo == nil || *growTo == 0 {
		return nil
	}
	if record := o.Record(); record == nil {
		p.Warn("No RAM disk is set up on this server. The service protects one once pgtempest setup has made it or taken it over.")
	} else if !slices.ContainsFunc(record.Databases, func(d state.Database) bool { return d.Size < *growTo }) {
		return provision.Refuse("give a larger --grow-to", "%s is not above the set size of any RAM disk", units.Bytes(*growTo))
	}
	usable, err := memory.Of(ctx, o.Process)
	if err == nil && *growTo > usable.Available {
		p.Warn("Only %s of memory is available %s, so a RAM disk would stop short of %s.",
			units.Bytes(usable.Available), usable.AvailableLimit.Where(), units.Bytes(*growTo))
	}
	return err
}

// trustedProgram returns the path of this program, if only root can replace it.
func trustedProgram() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	for path := program; path != "/"; path = filepath.Dir(path) {
		var stat syscall.Stat_t
		if err := syscall.Lstat(path, &stat); err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		if stat.Uid != 0 || stat.Mode&0o002 != 0 || stat.Mode&0o020 != 0 && stat.Gid != 0 {
			return "", provision.Refuse("install it where only root can write, and run it from there",
				"the service runs as root, and another account can change %s", path).
				With(quote.Shell("install", "-o", "root", "-m", "755", program, "/usr/local/bin/pgtempest"))
		}
	}
	return program, nil
}

// AddToSetup adds to a setup's plan what is missing for the service to protect a server, and reports whether the service is new.
func AddToSetup(ctx context.Context, t provision.Target, p *provision.Plan, o *setup.Observed, mustFollow bool) (isNew bool, err error) {
	name := serviceOf(o)
	v := service{Target: t, name: name, server: o.Process, mustFollow: mustFollow, bySetup: true}
	v.flags = Options{FollowServer: new(true)}.over(name.Flags())
	if err := v.planRunning(ctx, p); err != nil {
		return false, err
	}
	warnOfPassword(t, p)
	p.Note("%s protects the RAM disks, and records history. Its log: journalctl -u %[1]s", name)
	return !name.Configured() && !name.Enabled(ctx), nil
}

// AddToUndo takes the service away if setup added it. It needs no server.
func AddToUndo(ctx context.Context, p *provision.Plan, record state.Setup) {
	switch name := systemd.ServiceOf(record.Port, record.DataDir); {
	case !systemd.Running():
	case record.ServiceAdded:
		planRemoval(ctx, p, name)
	case name.Configured():
		p.Note("%s goes on recording. To remove it: %s", name, disableCommand(record.DataDir, record.Port))
	}
}
