// Package monitor takes snapshots of a cluster: [Take] one, and a [Monitor] a stream of them. It never writes to the server or its host.
//
// All readings share one budget of CPU time. On a small server each is fresh whenever it is due; on
// a huge one the costly ones are read less often, and their age shows it.
//
// A monitor keeps one connection, to the maintenance database where it may, and enters the others only
// briefly. It holds no transaction open, and leaves nothing behind in a connection pooler.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/visit"
)

// Config says what to read.
type Config struct {
	Server connect.Config
	// Only, if it is set, is the one database that is entered.
	Only string
	// Interval is the time between snapshots. Zero or less means a second, and the shortest is 50 ms.
	Interval time.Duration
	// Fstab and StateDir, if set, are read to check that the RAM disks are as they were set up.
	Fstab, StateDir string
}

// The shares of one core that all readings may use together.
const steadyBudget, oneSnapshotBudget = 0.006, 0.3

// A Monitor reads a server in the background, and reconnects for as long as it takes.
type Monitor struct {
	config    Config
	set       *collect.Set
	visitor   *visit.Visitor
	snapshots chan pgstat.Snapshot
	close     func()
}

// Watch starts a monitor. A server that is down shows in the snapshots.
func Watch(ctx context.Context, config Config) *Monitor {
	return start(ctx, config, schedule.New(config.Interval, schedule.NewBudget(steadyBudget), pgstat.Steady), pgstat.Steady)
}

func start(ctx context.Context, config Config, on *schedule.Schedule, effort pgstat.Effort) *Monitor {
	guest := connect.NewGuest(config.Server, conns.Standing)
	set := &collect.Set{
		Schedule: on, Conns: conns.New(guest), Address: config.Server.Address, Fstab: config.Fstab, StateDir: state.Dir(config.StateDir),
		Only: config.Only,
	}
	set.Start()
	ctx, stop := context.WithCancel(ctx)
	m := &Monitor{config: config, set: set, visitor: visit.Start(set, config.Only, effort), snapshots: make(chan pgstat.Snapshot, 1)}
	m.close = sync.OnceFunc(func() {
		stop()
		set.Close()
		guest.Close()
	})
	on.Urge(effort)
	go m.run(ctx)
	return m
}

// Snapshots gives a snapshot at every interval, and sooner while the first
// readings come in. A slow receiver gets the newest. It closes with the monitor.
func (m *Monitor) Snapshots() <-chan pgstat.Snapshot { return m.snapshots }

func (m *Monitor) run(ctx context.Context) {
	defer close(m.snapshots)
	if fault := schedule.Guard(func() { m.set.Run(ctx, func() { m.publish(m.snapshot()) }) }); fault != nil {
		m.publish(m.failedSnapshot(fault))
	}
}

// publish replaces a snapshot that has not been received yet.
func (m *Monitor) publish(s pgstat.Snapshot) {
	select {
	case <-m.snapshots:
	default:
	}
	m.snapshots <- s
}

func (m *Monitor) emptySnapshot() pgstat.Snapshot {
	host := m.config.Server.Host
	if strings.HasPrefix(host, "/") || strings.HasPrefix(host, "@") {
		name, _ := os.Hostname() // it cannot fail on Linux
		host, _, _ = strings.Cut(name, ".")
	}
	return pgstat.Snapshot{
		TakenAt: time.Now(), Address: net.JoinHostPort(host, strconv.Itoa(int(m.config.Server.Port))),
		Only: m.config.Only, Focus: cmp.Or(m.config.Only, m.config.Server.Database),
	}
}

func (m *Monitor) snapshot() pgstat.Snapshot {
	s := m.emptySnapshot()
	if fault := schedule.Guard(func() { m.visitor.Assemble(&s) }); fault != nil {
		return m.failedSnapshot(fault)
	}
	return s
}

func (m *Monitor) failedSnapshot(fault error) pgstat.Snapshot {
	s, why := m.emptySnapshot(), pgstat.ReasonOf(fault)
	s.Cluster, s.Databases.Missing = pgstat.UnknownCluster(why), why
	return s
}

// SetInterval changes the time between snapshots, with the limits of [Config.Interval].
func (m *Monitor) SetInterval(interval time.Duration) { m.set.SetInterval(interval) }

// Refresh has the cluster and the database in focus read now, whatever that costs.
func (m *Monitor) Refresh() { m.set.Urge(pgstat.Complete) }

// Profile asks for a short profile, which makes the causes of the server time sure. At most one is taken in ten minutes.
func (m *Monitor) Profile() { m.set.WantProfile() }

// Pin keeps the focus on a database, which is then read as closely as the worst. An empty name lets go.
func (m *Monitor) Pin(database string) { m.visitor.Pin(database) }

// Away runs f, which may suspend the program, while the monitor has no connection.
func (m *Monitor) Away(f func()) { m.set.Conns.Away(f) }

// Close stops the monitor and ends its connections.
func (m *Monitor) Close() { m.close() }

// TempTables lists a session's temp tables, the largest first. It takes no lock on them, so it never waits for the session.
func (m *Monitor) TempTables(ctx context.Context, session pgstat.Session) ([]pgstat.TempTable, error) {
	return m.visitor.TempTables(ctx, session)
}

// Statement returns a session's running or last statement, as much of it as the server keeps.
func (m *Monitor) Statement(ctx context.Context, session pgstat.Session) (string, error) {
	row, err := connect.Row[struct {
		Text     []byte
		Encoding string
	}](ctx, collect.Run{Set: m.set, Meter: &schedule.Meter{}}, `
		select textsend(query), pg_encoding_to_char(encoding)
		from pg_stat_get_activity($1) join pg_database d on d.oid = datid
		where backend_start = $2`, session.PID, session.Started)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", errors.New("the session has ended, or this role may not see it")
	}
	return sqltext.Decode(row.Text, row.Encoding), err
}
