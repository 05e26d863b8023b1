package pgstat

import (
	"cmp"
	"context"
	"net"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Config says what to read.
type Config struct {
	// ConnString is a URI or keyword/value string, as for psql.
	ConnString string
	// AllDatabases covers every database of the server, and not only that of ConnString.
	AllDatabases bool
	// Interval is the time between snapshots. Zero or less means a second, and the shortest is 50 ms.
	Interval time.Duration
	// Fstab and StateDir, if set, are read to check that the RAM disks are as they were set up.
	Fstab, StateDir string
	// Thorough has the costly sections read at once and in full. It is for one
	// snapshot, not for a monitor that keeps running.
	Thorough bool

	once      bool // for one snapshot
	diagnosis bool // one snapshot, for which every database must be ruled in or out
}

// A Monitor reads a server in the background, and reconnects for as long as it takes.
type Monitor struct {
	address   string
	schedule  *schedule.Schedule
	conns     *monitorConns
	sources   *sources
	tour      *tour // nil unless all databases are watched
	snapshots chan Snapshot
	stopped   error // why the schedule ended; set before snapshots is closed
	stop      context.CancelFunc
	closing   sync.Once
}

// Watch starts a monitor. It fails only on a bad ConnString: a server that is
// down shows in the snapshots.
func Watch(ctx context.Context, config Config) (*Monitor, error) {
	address, err := connect.AddressOf(config.ConnString)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	s := &sources{clusterSources: &clusterSources{}}
	m := &Monitor{
		address:   label(address),
		schedule:  schedule.New(config.Interval),
		conns:     newMonitorConns(config, address.Database, func() bool { return isLocal(s.server.Latest()) }),
		sources:   s,
		snapshots: make(chan Snapshot, 1),
		stop:      stop,
	}
	s.plan(m.schedule, m.conns, address, config)
	if config.AllDatabases {
		m.tour = &tour{
			config: config, role: address.User, schedule: m.schedule, conns: m.conns.serverConns, sources: s.clusterSources,
			started: time.Now(), byOID: map[uint32]*watchedDatabase{},
		}
		m.tour.plan()
	} else {
		s.planDatabase(m.schedule, m.conns, config, time.Now())
	}
	go m.run(ctx)
	return m, nil
}

func label(address connect.Address) string {
	host := address.Host
	if strings.HasPrefix(host, "/") {
		name, _ := os.Hostname() // it cannot fail on Linux
		host, _, _ = strings.Cut(name, ".")
	}
	return net.JoinHostPort(host, strconv.Itoa(int(address.Port)))
}

// Snapshots gives a snapshot at every interval, and sooner while the first
// readings come in. A slow receiver gets the newest. It closes with the monitor.
func (m *Monitor) Snapshots() <-chan Snapshot { return m.snapshots }

func (m *Monitor) run(ctx context.Context) {
	defer close(m.snapshots)
	m.stopped = m.schedule.Run(ctx, func() { m.publish(m.snapshot()) })
	if ctx.Err() == nil {
		m.publish(m.failedSnapshot(m.stopped))
	}
}

// publish replaces a snapshot that has not been received yet.
func (m *Monitor) publish(s Snapshot) {
	select {
	case <-m.snapshots:
	default:
	}
	m.snapshots <- s
}

func (m *Monitor) emptySnapshot() Snapshot {
	return Snapshot{TakenAt: time.Now(), Address: m.address, Database: m.conns.focused(), AllDatabases: m.tour != nil}
}

func (m *Monitor) snapshot() Snapshot {
	s := m.emptySnapshot()
	if lock := m.conns.catalogLock(s.Database); lock != nil {
		s.CatalogLock = lock.Error()
	}
	if fault := schedule.Guard(func() { m.assembleDatabases(&s, m.sources.assemble(&s)) }); fault != nil {
		return m.failedSnapshot(fault)
	}
	return s
}

// failedSnapshot gives every section the same problem.
func (m *Monitor) failedSnapshot(why error) Snapshot {
	s := m.emptySnapshot()
	for _, field := range reflect.ValueOf(&s).Elem().Fields() {
		if section, ok := reflect.TypeAssert[interface{ fail(error) }](field.Addr()); ok {
			section.fail(why)
		}
	}
	return s
}

// SetInterval changes the time between snapshots, with the limits of [Config.Interval].
func (m *Monitor) SetInterval(interval time.Duration) { m.schedule.SetInterval(interval) }

// Refresh has every section read now, whatever that costs.
func (m *Monitor) Refresh() { m.schedule.Refresh() }

// Close stops the monitor and ends its connections.
func (m *Monitor) Close() {
	m.closing.Do(func() {
		m.stop()
		m.conns.close()
	})
}

// Take returns one snapshot. It watches for the given time, which must be over
// a second for rates to be known, and then until every section has been tried.
func Take(ctx context.Context, config Config, watch time.Duration) (s Snapshot, err error) {
	err = take(ctx, config, watch, func(m *Monitor) error {
		s = m.snapshot()
		return nil
	})
	return s, err
}

// take calls use once a new monitor has all that it can get.
func take(ctx context.Context, config Config, watch time.Duration, use func(*Monitor) error) error {
	config.Interval, config.once = 250*time.Millisecond, true
	config.diagnosis = config.AllDatabases && (config.Thorough || watch >= cluesDelay)
	m, err := Watch(ctx, config)
	if err != nil {
		return err
	}
	defer m.Close()
	until := time.Now().Add(watch)
	if m.tour != nil {
		<-m.Snapshots() // the schedule has begun
		m.tour.survey(ctx, until, func() { m.snapshot() })
	}
	for range m.Snapshots() {
		// On a loaded host the first of churn's two readings can be late.
		churn := m.sources.churn.Latest()
		hasChurn := watch <= time.Second || churn.Known() || churn.Problem != ""
		if files := m.sources.fileChurn.Latest(); m.tour != nil && (files.Known() || files.Problem != "") {
			hasChurn = true // the survey has seen to the databases whose files do not tell
		}
		if time.Now().After(until) && m.schedule.AllTried() && hasChurn && ctx.Err() == nil {
			return use(m)
		}
	}
	return cmp.Or(ctx.Err(), m.stopped)
}
