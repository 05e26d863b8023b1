package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// recorded is what mount and unmount know of a server, which they do not connect to.
type recorded struct {
	setup    state.Setup
	server   mounter.Server
	port     uint16 // zero if it is not known
	disks    []mounter.Disk
	followed bool
}

// planRecorded makes a plan for the recorded server that port means.
func (t Target) planRecorded(ctx context.Context, command, title string, port uint16, addSteps func(context.Context, *Plan, recorded) error) (*Plan, error) {
	return t.plan(ctx, command, func(ctx context.Context, _ *lazyConn) (*Plan, error) {
		servers, err := t.recordedServers()
		if err != nil {
			return nil, err
		}
		p := &Plan{Title: title}
		if len(servers) == 0 {
			p.warn("No RAM disk is recorded in %s. On a new host, start the server and run pgtempest setup.", t.StateDir)
			return p, nil
		}
		r, err := chooseRecorded(servers, port)
		if err != nil {
			return nil, err
		}
		table, err := fstab.Read(t.Fstab)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && command == "mount" {
			return nil, refuse("check that --fstab names the right file", "fstab cannot be read (%v)", err)
		}
		r.disks, r.followed = mounter.Disks(r.setup, table.Entries()), protection.Followed(state.Dir(t.StateDir), r.port)
		p.Title, p.exclusive = title+" of the server in "+r.setup.DataDir, r.setup.DataDir
		if err := addSteps(ctx, p, r); err != nil || len(p.Steps) == 0 {
			return p, err
		}
		if !safedir.MayMount() {
			return nil, refuse("run pgtempest with sudo", "%s needs root", command)
		}
		return p, t.checkJournal()
	})
}

func (t Target) recordedServers() ([]recorded, error) {
	setups, err := state.Dir(t.StateDir).Setups()
	if err != nil {
		return nil, refuse("nothing can be planned until it is readable", "the state directory cannot be used (%v)", err)
	}
	var servers []recorded
	for _, setup := range setups {
		server, err := mounter.Find(setup)
		if errors.Is(err, os.ErrPermission) {
			return nil, refuse("run pgtempest with sudo", "only root can tell whether the server is running")
		}
		if err != nil {
			return nil, err
		}
		servers = append(servers, recorded{setup: setup, server: server, port: cmp.Or(server.Port(), setup.Port)})
	}
	return servers, nil
}

// chooseRecorded takes a server whose port is not known only if no other can be meant.
func chooseRecorded(servers []recorded, port uint16) (recorded, error) {
	on := func(port uint16) []recorded {
		return slices.DeleteFunc(slices.Clone(servers), func(r recorded) bool { return r.port != port })
	}
	matching := servers
	if port != 0 {
		if matching = on(port); len(matching) == 0 {
			matching = on(0)
		}
	}
	if len(matching) == 1 {
		return matching[0], nil
	}
	known := listed(mapped(servers, func(r recorded) string {
		if r.port == 0 {
			return r.setup.DataDir + " (its port is recorded by the next setup)"
		}
		return fmt.Sprintf("%s (port %d)", r.setup.DataDir, r.port)
	}))
	if len(matching) == 0 {
		return recorded{}, refuse("give the port of one of them with -p", "no server on port %d is set up on this host, only %s", port, known)
	}
	return recorded{}, refuse("name one with -p", "several servers are set up on this host: %s", known)
}
