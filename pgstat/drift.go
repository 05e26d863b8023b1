package pgstat

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// A driftReader compares each setup of the server with its definition, as setup itself does.
type driftReader struct {
	conns  *monitorConns
	layout *source[files.Layout]
	config Config

	checker   setup.Checker
	databases int
	// What the last reading went by, and whether it found anything.
	journal time.Time
	drifted bool
}

func (r *driftReader) read(ctx context.Context, meter *pace.Meter) (found []clue.Drift, err error) {
	layout, err := r.layout.Require(ctx)
	if err = cmp.Or(err, layout.Unreachable); err != nil {
		return nil, err
	}
	dir := state.Dir(r.config.StateDir)
	journal := dir.JournalWritten()
	if meter.Asked || r.drifted && !journal.Equal(r.journal) {
		r.checker.Forget()
	}
	r.checker.Remember = r.remember
	r.checker.Visit = func(ctx context.Context, database string, queries func(context.Context, *connect.Conn) error) error {
		defer meter.Progress()
		return r.conns.visit(ctx, meter, database, queries)
	}
	meter.OnThread(func() { found, err = r.compare(ctx, layout) })
	if !journal.Equal(dir.JournalWritten()) {
		return nil, schedule.ErrNoNews // a step was carried out between two of the readings
	}
	if r.journal, r.drifted = journal, len(found) > 0; slices.ContainsFunc(found, func(d clue.Drift) bool { return !d.Minor }) {
		return found, nil // one database that cannot be read must not hide these
	}
	return found, err
}

// remember spares the other databases: on average, one of them is visited a minute.
func (r *driftReader) remember(database string) time.Duration {
	if database == r.conns.focused() {
		return 0
	}
	return time.Duration(r.databases) * time.Minute
}

func (r *driftReader) compare(ctx context.Context, layout files.Layout) (found []clue.Drift, err error) {
	o := setup.Observed{StateDir: state.Dir(r.config.StateDir)}
	if o.StateDir != "" {
		o.Records, err = o.StateDir.Setups()
	}
	switch {
	case errors.Is(err, state.ErrDamaged):
		return []clue.Drift{{Problem: "its record is damaged", Detail: err.Error(), Next: "Move that file away, and run pgtempest setup."}}, nil
	case err != nil || len(o.Records)+len(layout.Locations) == 0:
		return nil, err
	}
	if err := r.observe(ctx, &o, layout.Process); err != nil {
		return nil, err
	}
	r.databases = len(o.Databases)
	places, err := r.checker.Places(ctx, &o)
	for _, place := range places {
		wanted, unread := r.checker.Wanted(ctx, place)
		if unread == nil {
			var gaps setup.Gaps
			gaps, unread = r.checker.Gaps(ctx, place, wanted)
			found = append(found, driftsOf(place, gaps)...)
		}
		err = cmp.Or(err, unread)
	}
	return found, err
}

func (r *driftReader) observe(ctx context.Context, o *setup.Observed, process postmaster.Process) (err error) {
	if r.config.Fstab != "" {
		if o.Fstab, err = fstab.Read(r.config.Fstab); errors.Is(err, fs.ErrNotExist) {
			o.Fstab.Path = r.config.Fstab // as good as an empty one
		} else if err != nil {
			return err
		}
	}
	err = r.checker.Visit(ctx, "", func(ctx context.Context, conn *connect.Conn) (err error) {
		if o.Server, err = setup.ReadServer(ctx, conn); err == nil {
			o.Setting, err = routing.Read(ctx, conn)
		}
		return err
	})
	if err == nil {
		err = o.ReadHost(process)
	}
	return err
}

func driftsOf(place setup.Place, gaps setup.Gaps) (drifts []clue.Drift) {
	command, only := "setup", ""
	if unfinished := gaps.Of(setup.Unfinished); len(unfinished) > 0 {
		// The other gaps are only the steps that it has not come to, or has undone.
		gaps, command, only = unfinished, place.Stored.Unfinished.Command, place.Stored.Unfinished.Only
	}
	for _, gap := range gaps {
		drift := clue.Drift{Tablespace: place.Name, Problem: gap.Problem, Detail: gap.Detail, Minor: gap.Weight == setup.Minor, Next: gap.Next}
		if gap.Kind != setup.NeedsAPerson {
			drift.Command, drift.Only = command, only
		}
		if gap.Weight != setup.Harmless {
			drifts = append(drifts, drift)
		}
	}
	return drifts
}
