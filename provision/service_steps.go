package provision

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

// planRunning adds what is missing for the service to run as config says. It fills in the program, the paths and the address.
func (v *service) planRunning(ctx context.Context, p *Plan, config systemd.Config) (err error) {
	config.Address, config.StateDir = v.address, v.StateDir
	if config.Program, err = trustedProgram(); err != nil {
		return err
	}
	if config.Fstab, err = filepath.Abs(cmp.Or(v.Fstab, "/etc/fstab")); err != nil {
		return err
	}
	before := len(p.Steps)
	if unit, ours := systemd.UnitFile(); ours {
		if err := planUnitFile(p, "service-unit", "Install the unit "+filepath.Base(unit.Path), unit); err != nil {
			return err
		}
	}
	if err := planUnitFile(p, "service-options", "Set the service's options", v.name.DropIn(config)); err != nil {
		return err
	}
	if len(p.Steps) > before || !v.name.Enabled(ctx) || !v.name.Active(ctx) {
		v.planStart(p, slices.Contains(config.Options, systemd.FollowOption))
	}
	return nil
}

func planUnitFile(p *Plan, id, title string, file systemd.File) error {
	if file.Current == file.Wanted {
		return nil
	}
	changes, err := diff(file.Path, file.Current, file.Wanted)
	p.add(Step{ID: id, Title: title, Diff: changes}, func(context.Context, waiter) (string, error) { return "", file.Write() })
	return err
}

func (v *service) planStart(p *Plan, follows bool) {
	name := string(v.name)
	planSystemctl(p, "service-start", "Start "+name+", now and at every boot",
		[]string{"daemon-reload"}, []string{"enable", name}, []string{"restart", name})
	p.add(Step{ID: "service-proof", Title: "Check that it keeps running", Commands: []string{quote.Shell("systemctl", "is-active", name)}},
		func(ctx context.Context, _ waiter) (string, error) {
			// A start may succeed once the program is loaded, before it has read its flags.
			const looks, apart = 4, 400 * time.Millisecond
			for range looks {
				time.Sleep(apart)
				if !v.name.Active(ctx) {
					return "", fmt.Errorf("the service has stopped: journalctl -u %s says why", name)
				}
			}
			if follows && !protection.Followed(state.Dir(v.StateDir), v.address.Port) {
				return "", fmt.Errorf("the service runs, but does not follow the server: journalctl -u %s says why", name)
			}
			return "", nil
		})
}

func (v *service) planRemoval(p *Plan) {
	files := v.name.OwnFiles()
	if len(files) == 0 {
		return
	}
	p.add(Step{ID: "service-remove", Title: "Remove the service's files", Commands: []string{quote.Shell(append([]string{"rm"}, files...)...), "systemctl daemon-reload"}},
		func(ctx context.Context, _ waiter) (string, error) {
			if err := v.name.Remove(); err != nil {
				return "", err
			}
			_, err := systemd.Systemctl(ctx, "daemon-reload")
			return "", err
		})
}

func planSystemctl(p *Plan, id, title string, calls ...[]string) {
	lines := mapped(calls, func(args []string) string { return "systemctl " + quote.Shell(args...) })
	p.add(Step{ID: id, Title: title, Commands: lines}, func(ctx context.Context, _ waiter) (string, error) {
		for _, args := range calls {
			if _, err := systemd.Systemctl(ctx, args...); err != nil {
				return "", err
			}
		}
		return "", nil
	})
}
