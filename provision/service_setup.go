package provision

import (
	"context"
	"errors"
	"os"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

// planService has a watch protect the server. If it cannot, a resize or a repair still goes ahead, since that may be urgent.
func (s *setupPlanner) planService(ctx context.Context, gaps setup.Gaps) error {
	mayBeRewound := s.Patroni || s.Standby || len(s.replicas) > 0
	repairsOnly := len(s.gaps.Of(setup.NotMounted)) == 0 && len(s.gaps) > len(gaps)
	if !systemd.Running() {
		return s.askForWatch(mayBeRewound && !repairsOnly)
	}
	if os.Geteuid() != 0 {
		return nil // setup refuses that by itself
	}
	name := serviceOf(s.Observed)
	v := service{Target: s.target, name: name, server: s.Process, mustFollow: mayBeRewound, bySetup: true}
	v.flags = ServiceOptions{FollowServer: new(true)}.over(name.Flags())
	err := v.planRunning(ctx, s.plan)
	refusal, refused := errors.AsType[*RefusalError](err)
	if refused && repairsOnly {
		s.plan.warn("Setup cannot start the service that protects the RAM disks: %s.", refusal)
		return nil
	}
	if refused {
		refusal.Next += ", or leave the service out with --no-service"
	}
	if err != nil {
		return err
	}
	s.record.ServiceAdded = s.record.ServiceAdded || !name.Configured() && !name.Enabled(ctx)
	s.target.warnOfPassword(s.plan)
	s.plan.note("%s protects the RAM disks, and records history. Its log: journalctl -u %[1]s", name)
	return nil
}

// askForWatch is for a host without systemd.
func (s *setupPlanner) askForWatch(required bool) error {
	command := quote.Shell("pgtempest", "watch", "--data-dir", s.Process.DataDir, "--state-dir", s.target.StateDir, "--fstab", s.target.Fstab)
	if required {
		return refuse("have this host's own service manager run this command as root, started before the server, and run setup again; "+
			"or add --no-service",
			"a mounted RAM disk makes a rewind, a rebuild or a restore of this server fail, "+
				"and without systemd setup cannot install the service that unmounts it in time").with(command)
	}
	s.plan.warn("Without systemd, setup cannot install the service that protects the RAM disks. Until it runs, a full RAM disk fails "+
		"the temp tables of every session. Have this host's own service manager run this as root: %s", command)
	return nil
}

// planServiceRemoval takes the service away if setup added it. It needs no server.
func (Target) planServiceRemoval(ctx context.Context, p *Plan, record state.Setup) error {
	switch name := systemd.ServiceOf(record.Port, record.DataDir); {
	case !systemd.Running():
	case record.ServiceAdded:
		planRemoval(ctx, p, name)
	case name.Configured():
		p.note("%s goes on recording. To remove it: %s", name, disableCommand(record.DataDir, record.Port))
	}
	return nil
}
