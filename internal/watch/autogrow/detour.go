package autogrow

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/guard"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A detour sends the new temp tables of one database to disk while its RAM disk is nearly full.
// Only the database knows whether it has one, so that nothing is forgotten in a crash or a failover.
type detour struct {
	*Grower
	disk *disk
	now  *reading

	mayExist bool
	isOn     bool      // this watch has seen it work
	endedAt  time.Time // by the server's clock; zero unless the trigger is gone and its function is not yet
}

const (
	never = time.Duration(math.MaxInt64)
	// Setup ends a detour that it finds, so one that is still needed is looked at again.
	checkDetourEvery = 10 * time.Second
)

func (g *Grower) keepDetour(ctx context.Context, d *disk) {
	t := detour{Grower: g, disk: d, mayExist: true}
	for wait, retry := never, time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-d.wakeDetour:
		case <-time.After(wait):
		}
		now := d.latest.Load()
		t.now = now
		var err error
		wait, err = t.adjust(ctx)
		if err == nil || ctx.Err() != nil {
			retry = 0
			continue
		}
		// Each refused login is a line in the server's log.
		retry = min(2*retry+100*time.Millisecond, 10*time.Minute)
		wait = retry
		if now.needsDetour {
			wait = min(retry, checkDetourEvery)
			g.LogChange("detour "+d.path, fmt.Sprintf("Cannot send new temp tables of %s to disk: %v", now.database, err))
		} else if t.isOn {
			wait = min(retry, checkDetourEvery)
			g.LogChange("detour "+d.path, fmt.Sprintf("Cannot send new temp tables of %s to RAM again yet: %v", now.database, err))
		}
	}
}

// adjust returns how soon to do so again.
func (t *detour) adjust(ctx context.Context) (time.Duration, error) {
	now := t.now
	switch {
	case !now.serverIsOpen:
		t.mayExist = true // a standby gets one from its primary
		return never, nil
	case now.setupRunning, !now.needsDetour && !t.mayExist:
		return never, nil
	case now.needsDetour:
		t.mayExist, t.endedAt = true, time.Time{}
		return checkDetourEvery, t.visit(ctx, now, t.begin)
	}
	t.leftovers.Lock()
	defer t.leftovers.Unlock()
	return refreshEvery, t.visit(ctx, now, t.end)
}

func (t *detour) begin(ctx context.Context, conn *connect.Conn) error {
	now, triggers := t.now, guard.Detour(t.now.tablespace)
	found, err := triggers.Read(ctx, conn)
	if err != nil {
		return err
	}
	if found == guard.Untrusted {
		return errors.New("a role that is no superuser owns a part of the detour: see who made it and drop it")
	}
	if found != guard.Current {
		statements := triggers.Install(found)
		if err := change(ctx, conn, statements); err != nil {
			return err
		}
		title := fmt.Sprintf("New temp tables of %s go to disk for now: its RAM disk can grow no further, and has %s left",
			now.database, now.left())
		t.Journal(now.event("detour", state.Done, title, statements...), "")
	}
	t.note(true)
	return nil
}

func (t *detour) note(isOn bool) {
	t.isOn = isOn
	t.disk.changeRescues(func(r *protection.Rescues) { r.Detoured, r.DetouredAt = isOn, time.Now() })
	wake(t.wakeFinder)
}

// end drops the trigger first. A statement under way may still call the function, so that goes at a later call.
func (t *detour) end(ctx context.Context, conn *connect.Conn) error {
	now, triggers := t.now, guard.Detour(t.now.tablespace)
	found, err := triggers.Read(ctx, conn)
	if err != nil {
		return err
	}
	if !found.Installed() {
		t.mayExist, t.isOn, t.endedAt = false, false, time.Time{}
		t.disk.changeRescues(func(r *protection.Rescues) { r.Detoured = false })
		return nil
	}
	release, err := t.StateDir.Lock() // a setup that has just begun may count on this detour
	if errors.Is(err, state.ErrLocked) {
		return err
	}
	if err == nil {
		defer release()
	}
	if t.endedAt.IsZero() {
		if err := change(ctx, conn, triggers.DropTriggers()); err != nil {
			return err
		}
		t.note(false)
		title := fmt.Sprintf("New temp tables of %s go to RAM again: its RAM disk has %s left", now.database, now.left())
		t.Journal(now.event("end-detour", state.Done, title, append(triggers.DropTriggers(), triggers.DropSchema()...)...), "")
		t.endedAt, err = connect.Value[time.Time](ctx, conn, "select clock_timestamp()")
		return err
	}
	const olderSQL = "select exists (select from pg_stat_activity where datname = current_database() and xact_start < $1)"
	inUse, err := connect.Value[bool](ctx, conn, olderSQL, t.endedAt)
	if err == nil && inUse {
		t.note(false)
		return errors.New("a transaction that began during the detour is still open") // so the tries get rarer
	}
	if err != nil {
		return err
	}
	return change(ctx, conn, triggers.DropSchema())
}

// change is careful, since any role can bring a detour about by filling the disk.
func change(ctx context.Context, conn *connect.Conn, statements []string) error {
	if err := guard.CheckOtherTriggers(ctx, conn); err != nil {
		return err
	}
	return execAll(ctx, conn, statements...)
}
