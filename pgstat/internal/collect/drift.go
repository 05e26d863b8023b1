package collect

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fstab"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/routing"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var drifts = register(schedule.Rare, (*driftReader).read).
	publish(func(to *Assembly, r pgstat.Reading[[]setup.Drift]) { to.Drift = r })

// lookAtHost is the time that the steps between two queries may take. They read every process, which is slow on a busy host.
const lookAtHost = 8 * time.Second

// A driftReader compares each setup of the server with its definition, as setup itself does.
type driftReader struct {
	checker setup.Checker
	// What the last reading went by, and whether it found anything.
	journal time.Time
	drifted bool
	// A setup that is in order is left alone until then. Comparing it takes a tenth of all our CPU otherwise.
	restUntil time.Time
}

func (d *driftReader) read(ctx context.Context, r Run) (found []setup.Drift, err error) {
	layout, err := reachableLayout(ctx, r)
	if err != nil {
		return nil, err
	}
	journal := r.StateDir.JournalWritten()
	if r.Effort == pgstat.Steady && journal.Equal(d.journal) && time.Now().Before(d.restUntil) {
		return nil, schedule.ErrNoNews
	}
	if r.Effort >= pgstat.Complete || d.drifted && !journal.Equal(d.journal) {
		d.checker.Forget()
	}
	// On average, one database is entered a minute.
	d.checker.Remember = time.Duration(max(1, len(layout.Tmpfses()))) * time.Minute
	d.checker.Visit = func(ctx context.Context, database string, queries func(context.Context, *connect.Conn) error) error {
		defer r.Allow(lookAtHost)
		if database == "" {
			return r.Use(ctx, queries)
		}
		return r.QueryIn(ctx, database, queries)
	}
	r.OnThread(func() { found, err = d.compare(ctx, r, layout) })
	if !journal.Equal(r.StateDir.JournalWritten()) {
		return nil, schedule.ErrNoNews // a step was carried out between two of the readings
	}
	d.journal, d.drifted, d.restUntil = journal, len(found) > 0, time.Time{}
	if !d.drifted && err == nil {
		d.restUntil = time.Now().Add(5 * r.Period(schedule.Rare))
	}
	if slices.ContainsFunc(found, func(d setup.Drift) bool { return !d.Minor }) {
		return found, nil // one database that cannot be read must not hide these
	}
	return found, err
}

func (d *driftReader) compare(ctx context.Context, r Run, layout files.Layout) (found []setup.Drift, err error) {
	o := setup.Observed{StateDir: r.StateDir}
	if o.StateDir != "" {
		o.Records, err = o.StateDir.Setups()
	}
	switch {
	case errors.Is(err, state.ErrDamaged):
		return []setup.Drift{{Problem: "its record is damaged", Detail: err.Error(), Next: "Move that file away, and run pgtempest setup."}}, nil
	case err != nil || len(o.Records)+len(layout.Locations) == 0:
		return nil, err
	}
	if err := observe(ctx, r, &o, layout.Process); err != nil {
		return nil, err
	}
	places, err := d.checker.Places(ctx, &o)
	for _, place := range places {
		wanted, unread := d.checker.Wanted(ctx, place)
		if unread == nil {
			var gaps setup.Gaps
			gaps, unread = d.checker.Gaps(ctx, place, wanted)
			found = append(found, place.Drifts(gaps)...)
		}
		err = cmp.Or(err, unread)
	}
	return found, err
}

func observe(ctx context.Context, r Run, o *setup.Observed, process postmaster.Process) (err error) {
	if r.Fstab != "" {
		o.Fstab, err = fstab.Read(r.Fstab)
		if errors.Is(err, fs.ErrNotExist) {
			o.Fstab.Path = r.Fstab // as good as an empty one
		} else if err != nil {
			return err
		}
	}
	if o.Server, err = connect.Ask(ctx, r, setup.ReadServer); err != nil {
		return err
	}
	if o.Setting, err = connect.Ask(ctx, r, routing.Read); err != nil {
		return err
	}
	r.Allow(lookAtHost)
	return o.ReadHost(process)
}
