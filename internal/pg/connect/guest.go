package connect

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

const (
	// checkEvery is well under the five seconds that DROP DATABASE and its kind wait for other sessions.
	checkEvery = 2 * time.Second
	// locksTrusted is how long one reading of pg_locks serves a round of visits, and lockRecheck how long if it showed a lock.
	locksTrusted, lockRecheck = 500 * time.Millisecond, 3 * time.Second
	// longestStay is for a connection that cannot see a shutdown from the host, or is not in the maintenance database.
	longestStay = 45 * time.Second
	// The server ends a connection that is idle for this long, as it is while the program is suspended.
	standingIdle, visitIdle = 15 * time.Second, 4 * time.Second
	timeToLeave             = 2 * time.Second
)

// ErrStopping means that the server is shutting down.
var ErrStopping = errors.New("the server is shutting down")

// A Guest uses a server and stays out of everybody's way. It keeps one standing connection, to the maintenance database
// where that is allowed, and enters others only briefly. It leaves a slot free under every limit, and it leaves when the
// server shuts down or a command waits for it. Any number of goroutines may share it.
type Guest struct {
	config   Config
	purpose  Purpose
	standing *Lazy

	// These belong to the user of the standing connection.
	process        postmaster.Process // zero if the server is elsewhere
	since, checked time.Time
	timer          *time.Timer
	obstacles      map[string]error
	obstaclesRead  time.Time
	sharedLockSeen time.Time
	lookFirst      bool // at the maintenance database, from another one

	mu     sync.Mutex
	visits map[*visit]bool // true once it is connected
}

type visit struct {
	database string
	end      context.CancelCauseFunc
	left     chan struct{}
}

// NewGuest does not dial yet. The purpose is that of the standing connection.
func NewGuest(config Config, purpose Purpose) *Guest {
	purpose.IdleTimeout = standingIdle
	g := &Guest{config: config, purpose: purpose, visits: map[*visit]bool{}}
	g.standing = NewLazy(g.dial)
	g.timer = time.AfterFunc(time.Hour, func() {
		g.standing.ifOpen(func(ctx context.Context, conn *Conn) { _ = g.check(ctx, conn) }) // the next use finds out again
	})
	return g
}

// Close ends the standing connection and the visits.
func (g *Guest) Close() {
	g.standing.Close()
	g.timer.Stop()
	g.leaveVisits()
}

// Away runs f, which may suspend the program, while the guest has no connection. It waits only briefly for one that hangs.
func (g *Guest) Away(f func()) {
	defer g.standing.holdClosed(timeToLeave)()
	g.leaveVisits()
	f()
}

// leaveVisits waits for the visits to end, because a statement that has not been cancelled yet would outlive the program.
func (g *Guest) leaveVisits() {
	deadline := time.After(timeToLeave)
	for _, v := range g.endVisits(func(string) error { return ErrClosed }) {
		select {
		case <-v.left:
		case <-deadline:
			return
		}
	}
}

// Use runs f on the standing connection. It must be quick, and must not call the guest. Besides the errors of f, it
// gives a *[DialError], a *[NoSlotError], [ErrStopping], [ErrLost] or [ErrClosed].
func (g *Guest) Use(ctx context.Context, f Func) error {
	left := false
	use := func(ctx context.Context, conn *Conn) error {
		left = time.Since(g.checked) >= checkEvery && g.check(ctx, conn) != nil
		if left {
			return ErrLost
		}
		err := f(ctx, conn)
		g.leaveIfLocked(ctx, conn, err)
		return err
	}
	err := g.standing.Use(ctx, use)
	if left {
		err = g.standing.Use(ctx, use) // a new connection works, or says why not
	}
	return err
}

// leaveIfLocked has the next dial find another database. While a shared catalog is locked, that would be no help, and would hang.
func (g *Guest) leaveIfLocked(ctx context.Context, conn *Conn, err error) {
	switch {
	case !HasCode(err, LockNotAvailable), conn.Pooled, time.Since(g.sharedLockSeen) < lockRecheck:
	case sharedCatalogLocked(ctx, conn):
		g.sharedLockSeen = time.Now()
	default:
		g.lookFirst = true
		conn.Close()
	}
}

func (g *Guest) dial(ctx context.Context) (*Conn, error) {
	if g.process.Stopping() {
		return nil, ErrStopping
	}
	return g.config.dialMaintenance(ctx, g.lookFirst, func(config Config) (*Conn, error) {
		conn, err := config.Dial(ctx, g.purpose)
		if err != nil {
			return nil, err
		}
		g.process, _ = conn.Postmaster(ctx) // it may be elsewhere
		g.since, g.lookFirst = time.Now(), false
		return conn, g.check(ctx, conn)
	})
}

// check ends the connections that are in somebody's way. If it gives an error, it has closed the standing one.
func (g *Guest) check(ctx context.Context, conn *Conn) error {
	ctx, cancel := context.WithTimeout(ctx, standingIdle)
	defer cancel()
	g.checked = time.Now()
	g.timer.Reset(checkEvery * 3 / 2)
	err := g.reasonToLeave(ctx, conn)
	if err != nil {
		g.lookFirst = g.lookFirst || errors.Is(err, ErrBeingChanged)
		conn.Close()
	}
	return err
}

var errStayedLong = errors.New("the connection is due to be renewed")

func (g *Guest) reasonToLeave(ctx context.Context, conn *Conn) error {
	if conn.Pooled {
		return nil // the pooler's connections are not ours to give up
	}
	if g.process.Stopping() {
		g.endVisits(func(string) error { return ErrStopping })
		return ErrStopping
	}
	room, err := roomIn(ctx, conn, conn.Database, append(g.visited(), []byte(conn.Database))...)
	if err != nil {
		if g.leaveIfLocked(ctx, conn, err); conn.IsClosed() {
			return err
		}
		return nil // a server in trouble is a reason to stay
	}
	if room.Command {
		_ = g.readObstacles(ctx, conn) // the next check tries again
		g.endVisits(g.changed)
		if err := g.changed(conn.Database); err != nil {
			return err
		}
	}
	if err := room.after(0, conn.Database, conn.User); err != nil && !g.config.TakesLastSlot {
		g.endVisits(func(string) error { return err })
		return err
	}
	if time.Since(g.since) > longestStay && (conn.Database != MaintenanceDatabase || g.process.PID == 0) {
		return errStayedLong
	}
	return nil
}

func (g *Guest) changed(database string) error {
	if errors.Is(g.obstacles[database], ErrBeingChanged) {
		return ErrBeingChanged
	}
	return nil
}

func (g *Guest) readObstacles(ctx context.Context, conn *Conn) (err error) {
	if g.obstacles, err = obstacles(ctx, conn); err == nil {
		g.obstaclesRead = time.Now()
	}
	return err
}

func (g *Guest) visited() (databases [][]byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for v := range g.visits {
		databases = append(databases, []byte(v.database))
	}
	return databases
}

// endVisits cancels each visit for whose database there is a reason, and returns those.
func (g *Guest) endVisits(reason func(database string) error) (ended []*visit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for v := range g.visits {
		if err := reason(v.database); err != nil {
			v.end(err)
			ended = append(ended, v)
		}
	}
	return ended
}

// Visit enters a database, runs f and leaves. If it may not enter or has to leave early, it gives a
// *[CatalogLockError], [ErrBeingChanged] or one of the errors of [Guest.Use]. f may call the guest.
func (g *Guest) Visit(ctx context.Context, database string, purpose Purpose, f Func) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	v := &visit{database, end, make(chan struct{})}
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.visits, v)
		close(v.left)
	}()
	admit := func(ctx context.Context, conn *Conn) error { return g.admit(ctx, conn, v) }
	if err := g.Use(ctx, admit); err != nil {
		return err
	}
	purpose.IdleTimeout = cmp.Or(purpose.IdleTimeout, visitIdle)
	conn, err := g.config.In(database).Dial(ctx, purpose)
	if err == nil {
		g.note(v, true)
		conn.Brief = true
		err = conn.run(ctx, f)
		conn.Close()
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if HasCode(err, LockNotAvailable) {
		_ = g.Use(ctx, func(ctx context.Context, conn *Conn) error { // without a name for the holder, the error stays as it is
			failed := g.readObstacles(ctx, conn)
			err = cmp.Or(g.obstacles[database], err)
			return failed
		})
	}
	return err
}

func (g *Guest) admit(ctx context.Context, conn *Conn, v *visit) error {
	age := time.Since(g.obstaclesRead)
	if age > lockRecheck || age > locksTrusted && g.obstacles[v.database] == nil {
		if err := g.readObstacles(ctx, conn); err != nil {
			return err
		}
	}
	if err := g.obstacles[v.database]; err != nil {
		return err
	}
	dialling := g.note(v, false)
	if conn.Pooled || g.config.TakesLastSlot {
		return nil
	}
	room, err := roomIn(ctx, conn, v.database)
	switch {
	case HasCode(err, InsufficientPrivilege):
		return nil
	case err != nil:
		return err
	}
	return room.forVisit(dialling, v.database, conn.User)
}

// note records a visit, and counts those that the server may not show yet.
func (g *Guest) note(v *visit, connected bool) (dialling int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.visits[v] = connected
	for _, connected := range g.visits {
		if !connected {
			dialling++
		}
	}
	return dialling
}
