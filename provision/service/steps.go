package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

// A service is the instance of the watch unit for one server, as it is to run.
type service struct {
	provision.Target
	name     systemd.Service
	server   postmaster.Process
	flags    []string
	database string // empty for all
	// mustFollow makes it a failure if the service runs but cannot mount, as under a unit of the operator's own.
	mustFollow bool
	// bySetup keeps the service's connection, and restarts it even if it is active: setup has seen that it does not protect.
	bySetup bool
}

func (v service) follows() bool { return !slices.Contains(v.flags, noFollowFlag) }

func (v service) config() (systemd.Config, error) {
	c := systemd.Config{DataDir: v.server.DataDir, Flags: v.flags, ServerUnit: v.server.Unit(), KeepConnection: v.bySetup}
	c.Address = v.Server.Address
	c.Address.Database = v.database
	var errs [3]error
	c.Program, errs[0] = trustedProgram()
	c.StateDir, errs[1] = filepath.Abs(v.StateDir)
	c.Fstab, errs[2] = filepath.Abs(cmp.Or(v.Fstab, "/etc/fstab"))
	return c, cmp.Or(errs[:]...)
}

// planRunning adds what is missing for the service to run.
func (v service) planRunning(ctx context.Context, p *provision.Plan) error {
	config, err := v.config()
	if err != nil {
		return err
	}
	before := len(p.Steps)
	if unit, ours := systemd.UnitFile(); ours {
		err = planUnitFile(p, "service-unit", "Install the unit "+filepath.Base(unit.Path), unit)
	}
	err = errors.Join(err, planUnitFile(p, "service-options", "Set the service's options", v.name.DropIn(config)))
	if v.bySetup || len(p.Steps) > before || !v.name.Enabled(ctx) || !v.name.Active(ctx) {
		name := string(v.name)
		planSystemctl(p, "service-start", "Start "+name+", now and at every boot",
			[]string{"daemon-reload"}, []string{"enable", name}, []string{"restart", name})
		commands := []string{quote.Shell("systemctl", "is-active", name)}
		p.Add(provision.Step{ID: "service-proof", Title: "Check that it runs", Commands: commands}, v.prove)
	}
	return err
}

func planUnitFile(p *provision.Plan, id, title string, file systemd.File) error {
	if file.Current == file.Wanted {
		return nil
	}
	changes, err := provision.Diff(file.Path, file.Current, file.Wanted)
	p.Add(provision.Step{ID: id, Title: title, Diff: changes},
		func(context.Context, provision.Waiter) (string, error) { return "", file.Write() })
	return err
}

// prove looks for a while, since a unit of the operator's own may count as started before the program has read its flags.
func (v service) prove(ctx context.Context, _ provision.Waiter) (string, error) {
	const looks, apart = 8, 400 * time.Millisecond
	for range looks {
		time.Sleep(apart)
		if !v.name.Active(ctx) {
			return "", fmt.Errorf("the service has stopped: journalctl -u %s says why", v.name)
		}
		if !v.follows() || protection.Protected(state.Dir(v.StateDir), v.server.DataDir) {
			return "", nil
		}
	}
	trouble := fmt.Errorf("the service runs, but does not follow the server: journalctl -u %s says why", v.name)
	if v.mustFollow {
		return "", trouble
	}
	return trouble.Error(), nil
}

func planRemoval(ctx context.Context, p *provision.Plan, name systemd.Service) {
	if name.Enabled(ctx) || name.Active(ctx) {
		title := fmt.Sprintf("Stop %s, and keep it from starting at boot", name)
		planSystemctl(p, "service-stop", title, []string{"disable", "--now", string(name)})
	}
	files := name.OwnFiles()
	if len(files) == 0 {
		return
	}
	commands := []string{"rm " + quote.Shell(files...), "systemctl daemon-reload"}
	p.Do("service-remove", "Remove the service's files", commands, func(ctx context.Context) error {
		err := name.Remove()
		if err == nil {
			_, err = systemd.Systemctl(ctx, "daemon-reload")
		}
		return err
	})
}

func planSystemctl(p *provision.Plan, id, title string, calls ...[]string) {
	lines := lists.Map(calls, func(args []string) string { return "systemctl " + quote.Shell(args...) })
	p.Do(id, title, lines, func(ctx context.Context) (err error) {
		for _, args := range calls {
			if err == nil {
				_, err = systemd.Systemctl(ctx, args...)
			}
		}
		return err
	})
}
