package ramdisk

import (
	"context"
	"errors"
	"os"

	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
	"github.com/pgtempest/pgtempest/provision/service"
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
	added, err := service.AddToSetup(ctx, s.target, s.plan, s.Observed, mayBeRewound)
	refusal, refused := errors.AsType[*provision.RefusalError](err)
	if refused && repairsOnly {
		s.plan.Warn("Setup cannot start the service that protects the RAM disks: %s.", refusal)
		return nil
	}
	if refused {
		refusal.Next += ", or leave the service out with --no-service"
	}
	s.record.ServiceAdded = s.record.ServiceAdded || added
	return err
}

// askForWatch is for a host without systemd.
func (s *setupPlanner) askForWatch(required bool) error {
	command := quote.Shell("pgtempest", "watch", "--data-dir", s.Process.DataDir, "--state-dir", s.target.StateDir, "--fstab", s.target.Fstab)
	if required {
		return provision.Refuse("have this host's own service manager run this command as root, started before the server, and run setup again; "+
			"or add --no-service",
			"a mounted RAM disk makes a rewind, a rebuild or a restore of this server fail, "+
				"and without systemd setup cannot install the service that unmounts it in time").With(command)
	}
	s.plan.Warn("Without systemd, setup cannot install the service that protects the RAM disks. Until it runs, a full RAM disk fails "+
		"the temp tables of every session. Have this host's own service manager run this as root: %s", command)
	s.plan.Note("Nothing protects the RAM disks until this runs as root: %s", command)
	return nil
}
