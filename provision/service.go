package provision

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

// PlanWatch plans to run pgtempest watch on the target as a systemd service, now
// and after every boot. With a growTo other than zero, the service may grow each
// RAM disk to that size, rounded down to whole MiB. Flags such as "--listen=127.0.0.1:9792"
// or "--follow-server" are passed on to it, and those given earlier stay; one that
// ends in "=" is taken away. No password is stored.
func (t Target) PlanWatch(ctx context.Context, growTo int64, flags ...string) (*Plan, error) {
	growTo, err := wholeCeiling(growTo)
	if err != nil {
		return nil, err
	}
	return t.plan(ctx, "service", func(ctx context.Context, db *lazyConn) (*Plan, error) {
		v, err := t.service()
		if err != nil {
			return nil, err
		}
		o := t.newObserver(db)
		for _, observe := range []func(context.Context) (string, error){o.observeServer, o.observeHost, o.observeRecord} {
			if _, err := observe(ctx); err != nil {
				return nil, err
			}
		}
		p := &Plan{Title: "Run pgtempest watch as the service " + string(v.name), exclusive: o.Process.DataDir}
		options, err := v.options(p, growTo, flags)
		if err == nil {
			err = checkCeiling(ctx, p, &o.Observed, growTo)
		}
		if err == nil {
			err = v.planRunning(ctx, p, systemd.Config{Options: options, ServerUnit: o.Process.Unit()})
		}
		if err != nil {
			return nil, err
		}
		if slices.Contains(flags, vacuumOption) {
			p.warn("The service will vacuum the system catalogs every few seconds while churn fills them. That blocks no statement, but writes some WAL.")
		}
		if config, err := pgconn.ParseConfig(t.ConnString); err == nil && config.Password != "" {
			p.warn("The service gets no password. If role %s needs one, put it in root's ~/.pgpass: until then the service "+
				"records nothing, though it can grow a RAM disk.", v.address.User)
		}
		p.note("Its log: journalctl -u %s", v.name)
		p.note("To remove it: pgtempest watch --disable -p %d", v.address.Port)
		return p, nil
	})
}

// wholeCeiling gives a size that is written with a unit: the service does not start on a bare number.
func wholeCeiling(growTo int64) (int64, error) {
	if growTo != 0 && growTo < units.MiB {
		return 0, refuse("check its unit", "%s is too small for a RAM disk to grow to", units.Bytes(growTo))
	}
	return growTo - growTo%units.MiB, nil
}

// PlanUnwatch plans to take away what [Target.PlanWatch] made. It needs only the target's port, not its server.
func (t Target) PlanUnwatch(ctx context.Context) (*Plan, error) {
	return t.plan(ctx, "service", func(ctx context.Context, _ *lazyConn) (*Plan, error) {
		v, err := t.service()
		if err != nil {
			return nil, err
		}
		p := &Plan{Title: "Remove the service " + string(v.name)}
		if name := string(v.name); v.name.Enabled(ctx) || v.name.Active(ctx) {
			planSystemctl(p, "service-stop", "Stop "+name+", and keep it from starting at boot", []string{"disable", "--now", name})
			p.warn("A RAM disk will no longer grow before it fills. One that has grown keeps its size until pgtempest setup or a reboot.")
		}
		if slices.Contains(v.name.Options(), systemd.FollowOption) {
			p.warn(notFollowing)
		}
		v.planRemoval(p)
		p.note("History stays in %s.", filepath.Join(v.StateDir, "history"))
		return p, nil
	})
}

// A service is the instance of the watch unit for one server.
type service struct {
	Target
	address connect.Address
	name    systemd.Service
}

func (t Target) service() (*service, error) {
	address, err := connect.AddressOf(t.ConnString)
	if err != nil {
		return nil, err
	}
	if !systemd.Running() {
		return nil, refuse("have this host's own service manager run pgtempest watch, with the same flags but for --enable", "this host does not run systemd")
	}
	if os.Geteuid() != 0 {
		return nil, refuse("run pgtempest with sudo", "a system service needs root")
	}
	if t.StateDir, err = filepath.Abs(t.StateDir); err != nil {
		return nil, err
	}
	if err := t.checkJournal(); err != nil {
		return nil, err
	}
	if t.AllDatabases {
		address.Database = ""
	}
	return &service{t, address, systemd.ServiceFor(address.Port)}, nil
}

func checkCeiling(ctx context.Context, p *Plan, o *setup.Observed, growTo int64) error {
	if growTo == 0 {
		return nil
	}
	if record := o.Record(); record == nil {
		p.warn("No RAM disk is set up on this server. The service protects one once pgtempest setup has made it or taken it over.")
	} else if !slices.ContainsFunc(record.Databases, func(d state.Database) bool { return d.Size < growTo }) {
		return refuse("give a larger --grow-to", "%s is not above the set size of any RAM disk", units.Bytes(growTo))
	}
	usable, err := memory.Of(ctx, o.Process)
	if err == nil && growTo > usable.Available {
		p.warn("Only %s of memory is available %s, so a RAM disk would stop short of %s.",
			units.Bytes(usable.Available), usable.AvailableLimit.Where(), units.Bytes(growTo))
	}
	return err
}

const vacuumOption = "--vacuum-catalogs"

const notFollowing = "The RAM disk will no longer be unmounted when the server stops. Run pgtempest unmount before each rewind, rebuild or restore. " +
	"Patroni does those by itself, and would fail."

// options joins the flags that the service has with those that it is given.
func (v *service) options(p *Plan, growTo int64, flags []string) ([]string, error) {
	const growFlag = "--grow-to="
	current, grow := v.name.Options(), growFlag
	if growTo != 0 {
		grow += safedir.ExactSize(growTo)
	} else if i := slices.IndexFunc(current, func(o string) bool { return strings.HasPrefix(o, growFlag) }); i >= 0 {
		// Adding one protection is no reason to lose another.
		if slices.Contains(flags, systemd.FollowOption) || slices.Contains(flags, vacuumOption) {
			grow = current[i]
		} else {
			p.warn("The service has %s now, and will no longer grow a RAM disk. Give that flag again to keep it.", current[i])
		}
	}
	options, err := mergeOptions(current, append([]string{grow}, flags...)...)
	if err == nil && slices.Contains(current, systemd.FollowOption) && !slices.Contains(options, systemd.FollowOption) {
		p.warn(notFollowing)
	}
	return options, err
}

var serviceFlag = regexp.MustCompile(`^--[a-z-]+(=[\w.:\[\]-]*)?$`)

// mergeOptions puts each flag in place of the option of the same name. A flag that ends in "=" only takes the option away.
func mergeOptions(current []string, flags ...string) ([]string, error) {
	nameOf := func(flag string) string { name, _, _ := strings.Cut(flag, "="); return name }
	options := slices.Clone(current)
	for _, flag := range flags {
		if !serviceFlag.MatchString(flag) {
			return nil, refuse("write it like --listen=127.0.0.1:9792", "%q cannot be passed to the service", flag)
		}
		options = slices.DeleteFunc(options, func(option string) bool { return nameOf(option) == nameOf(flag) })
		if !strings.HasSuffix(flag, "=") {
			options = append(options, flag)
		}
	}
	slices.Sort(options)
	return options, nil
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
			return "", refuse("install it where only root can write, and run it from there",
				"the service runs as root, and another account can change %s", path).
				with(quote.Shell("install", "-o", "root", "-m", "755", program, "/usr/local/bin/pgtempest"))
		}
	}
	return program, nil
}
