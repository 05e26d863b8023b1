package provision

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

// planFollower adds the steps that make the watch service follow the server. The service keeps its other options.
func (t Target) planFollower(ctx context.Context, p *Plan, server postmaster.Process) error {
	if !systemd.Running() {
		return refuse("have this host's own service manager keep this command running, started before the server, then run setup again",
			"a mounted RAM disk makes a rewind or a rebuild of this server fail, and without systemd pgtempest cannot install the service that unmounts it in time").
			with(quote.Shell("pgtempest", "watch", systemd.FollowOption, fmt.Sprint("--port=", server.Port), "--state-dir="+t.StateDir, "--fstab="+t.Fstab))
	}
	v, err := t.service()
	var options []string
	if err == nil {
		options, err = mergeOptions(v.name.Options(), systemd.FollowOption)
	}
	before := len(p.Steps)
	if err == nil {
		err = v.planRunning(ctx, p, systemd.Config{Options: options, ServerUnit: server.Unit(), KeepConnection: true})
	}
	if refusal, ok := errors.AsType[*RefusalError](err); ok {
		refusal.Cause = "a service must unmount the RAM disk before a rewind or a rebuild, but " + refusal.Cause
	}
	if len(p.Steps) > before {
		p.note("%s unmounts the RAM disk when the server stops, and mounts it when the server starts. Its log: journalctl -u %[1]s", v.name)
	}
	return err
}
