package pgstat

import (
	"time"

	"github.com/pgtempest/pgtempest/internal/host/pgbouncer"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

type (
	source[T any] = schedule.Source[T]
	cadence       = schedule.Cadence
)

// percent is a hundredth of one core.
const percent = 0.01

// sources hold the latest result of each reader of one database, and share those of the cluster.
type sources struct {
	*clusterSources

	churn     source[Churn]
	catalogs  source[[]Catalog]
	permanent source[[]permanentRelation]
	workload  source[workload]
	analyzed  source[float64]
	holders   source[[]clue.Holder]
	bloat     source[[]clue.Bloat]
	orphans   source[clue.Orphans]
	oldTables source[oldSchemas]
	shapes    source[[]clue.Shape]
	neglected source[[]clue.NeglectedTable]
}

type clusterSources struct {
	server    source[serverFacts]
	sessions  source[sessionList]
	waits     source[Waits]
	routes    source[[]Route]
	lockWaits source[[]LockWait]
	costs     source[sessionCosts]

	writes           source[databaseWrites]
	catalogRelations source[catalogRelations]
	catalogFiles     source[map[uint32]int64]

	layout     source[files.Layout]
	journal    source[time.Time]
	host       source[Host]
	ramDisks   source[[]ramDisk]
	spills     source[files.Spills]
	ramSizes   source[files.Counts]
	diskSizes  source[files.Counts]
	diskCounts source[files.Counts]
	churnSources
	growthSources

	// The clues: only findings need these.
	drift source[[]clue.Drift]
	locks source[clue.Locks]

	protections source[[]clue.Protection]
	disks       source[[]clue.Disk]
	smallTables source[[]int32]
	poolers     source[pgbouncer.Poolers]
}

// copyResults fills the sections that are simply one source's result. [sources.assemble] derives the others.
func (s *sources) copyResults(to *Snapshot) {
	to.Host = latest(&s.host)
	to.Routes = latest(&s.routes)
	to.Waits = latest(&s.waits)
	to.LockWaits = latest(&s.lockWaits)
	to.Churn = latest(&s.churn)
	to.Catalogs = latest(&s.catalogs)
}

// plan gives each source its share of a core and its reader, and each reader what it
// needs. The shares add up to the most that a monitor can cost; most servers cost far less.
func (s *sources) plan(to *schedule.Schedule, conns *monitorConns, address connect.Address, config Config) {
	// These sources are read seldom, so they are told when the tablespaces or the mounts change.
	setupChanged := func() {
		s.server.Wake()
		s.routes.Wake()
		s.drift.Wake()
	}
	s.server.Add(to, cadence{Share: 0.05 * percent, Ticks: 12}, (&serverReader{conns: conns}).read)
	s.sessions.Add(to, cadence{Share: 0.2 * percent, FirstIsFree: true},
		(&sessionReader{conns: conns, server: &s.server, onNewRole: s.routes.Wake}).read)
	s.waits.Add(to, cadence{Share: 0.2 * percent}, (&waitReader{conns: conns, sessions: &s.sessions}).read)
	s.lockWaits.Add(to, cadence{Share: 0.1 * percent, FirstIsFree: true},
		(&lockWaitReader{conns: conns.serverConns, sessions: &s.sessions, waits: &s.waits, thorough: config.Thorough}).read)
	s.costs.Add(to, cadence{Share: config.costsShare(), Ticks: 4, FirstIsFree: true}, (&costReader{server: &s.server, sessions: &s.sessions}).read)

	s.layout.Add(to, cadence{Share: 0.05 * percent, Ticks: 4}, (&layoutReader{address: address, server: &s.server, onChange: setupChanged}).read)
	s.planChurn(to, conns, config)
	s.journal.Add(to, cadence{Share: 0.01 * percent, Ticks: 4}, (&journalReader{dir: state.Dir(config.StateDir), onChange: setupChanged}).read)
	s.host.Add(to, cadence{Share: 0.1 * percent, Ticks: 2}, (&hostReader{address: address, server: &s.server, layout: &s.layout}).read)
	s.ramDisks.Add(to, cadence{Share: 0.1 * percent}, (&ramDiskReader{server: &s.server, layout: &s.layout}).read)
	s.spills.Add(to, cadence{Share: 0.1 * percent}, (&spillReader{conns: conns, layout: &s.layout, sessions: &s.sessions}).read)
	s.ramSizes.Add(to, cadence{Share: 0.2 * percent, FirstIsFree: true},
		(&sizeReader{&s.layout, &s.sessions, files.Counter{InRAM: true, Sizes: true}}).read)
	// Through SQL, one query gives the files in RAM too.
	s.diskSizes.Add(to, cadence{Share: 0.2 * percent, FirstIsFree: true},
		(&sizeReader{&s.layout, &s.sessions, files.Counter{Sizes: true, BySQL: remoteCounter{conns, &s.server}.count}}).read)
	s.planGrowth(to)
	s.diskCounts.Add(to, cadence{Share: 0.1 * percent}, (&countReader{layout: &s.layout, sizes: &s.diskSizes, interval: to.Interval}).read)

	s.writes.Add(to, cadence{Share: 0.03 * percent, Ticks: 4, FirstIsFree: true}, (&writeReader{conns: conns, server: &s.server, sessions: &s.sessions}).read)
	s.catalogRelations.Add(to, cadence{Share: 0.01 * percent, Rest: 10 * time.Minute, FirstIsFree: true}, catalogRelationReader{conns, &s.layout}.read)
	s.catalogFiles.Add(to, cadence{Share: 0.03 * percent, Ticks: 4, FirstIsFree: true},
		(&catalogFileReader{relations: &s.catalogRelations, server: &s.server, layout: &s.layout, writes: &s.writes}).read)
	s.routes.Add(to, cadence{Share: 0.03 * percent, Ticks: 12}, routeReader{conns, &s.server, &s.sessions, &s.ramDisks}.read)
	s.planClues(to, conns, config)
}

// planClues is plan for the clues. They are read seldom, and most of them only when there is a reason to.
func (s *sources) planClues(to *schedule.Schedule, conns *monitorConns, config Config) {
	thorough, delay, quick := config.Thorough, config.cluesDelay(), config.quickClue
	drift := quick(12, 0)
	drift.Share, drift.Timeout, drift.FirstIsFree = max(drift.Share, 0.1*percent), slowQueryTimeout, true // it may wait for the slow connection
	s.drift.Add(to, drift, (&driftReader{conns: conns, layout: &s.layout, config: config}).read)
	s.protections.Add(to, quick(4, 0), protectionReader{state.Dir(config.StateDir)}.read)
	s.disks.Add(to, cadence{Share: 0.03 * percent, Ticks: 2, FirstIsFree: true},
		(&diskReader{layout: &s.layout, sessions: &s.sessions, spills: &s.spills, ramSizes: &s.ramSizes, diskSizes: &s.diskSizes, growth: &s.growthSources}).read)
	smallTables := quick(4, delay)
	smallTables.Timeout = slowQueryTimeout // it may wait for the slow connection
	s.smallTables.Add(to, smallTables,
		(&smallTableReader{conns: conns, server: &s.server, sessions: &s.sessions, ramDisks: &s.ramDisks, diskSizes: &s.diskSizes}).read)
	s.poolers.Add(to, cadence{Share: 0.005 * percent, Ticks: 4, Rest: 5 * time.Minute, Delay: delay}, poolerReader{&s.layout, &s.ramDisks, &s.diskSizes}.read)
	s.locks.Add(to, cadence{Share: 0.02 * percent, Ticks: 2, Rest: locksEvery, Delay: delay},
		(&lockReader{conns: conns, sessions: &s.sessions, waits: &s.waits, thorough: thorough}).read)
}

// planDatabase is plan for the readers of one database. If all databases are watched, each has
// its own. They then run one after another, in this order, and only while the database is visited.
func (s *sources) planDatabase(to *schedule.Schedule, conns *monitorConns, config Config, started time.Time) {
	thorough, delay, quick := config.Thorough, config.cluesDelay(), config.quickClue
	slow := func(share float64, rest time.Duration) cadence {
		return cadence{Share: share, Ticks: 4, Rest: rest, Delay: delay, Timeout: slowQueryTimeout}
	}
	s.churn.Add(to, cadence{Share: 0.05 * percent, FirstIsFree: true},
		(&churnReader{conns: conns, files: &s.fileChurn, server: &s.server, sessions: &s.sessions}).read)
	s.catalogs.Add(to, cadence{Share: 0.08 * percent, Ticks: 2}, unlessGlancing(conns, (&catalogReader{conns: conns}).read))
	s.workload.Add(to, quick(4, 0), unlessGlancing(conns, (&workloadReader{conns: conns}).read))
	s.analyzed.Add(to, cadence{Share: 0.02 * percent, Ticks: 2, Rest: 30 * time.Second, Timeout: slowQueryTimeout}, analyzedReader{conns, &s.workload, &s.churn}.read)
	s.permanent.Add(to, cadence{Share: 0.03 * percent, Ticks: 4, Timeout: slowQueryTimeout},
		(&permanentReader{conns: conns, ramDisks: &s.ramDisks, ramSizes: &s.ramSizes, thorough: config.Thorough}).read)
	s.bloat.Add(to, slow(0.05*percent, 30*time.Second), (&bloatReader{conns: conns, catalogs: &s.catalogs, waits: &s.waits, thorough: thorough}).read)
	s.holders.Add(to, quick(4, delay), (&holderReader{conns: conns, catalogs: &s.catalogs, bloat: &s.bloat, thorough: thorough}).read)
	s.orphans.Add(to, slow(orphansShare, 2*time.Minute), orphanReader{conns, &s.catalogs, &s.sessions, &s.waits, thorough || config.diagnosis, started}.read)
	s.oldTables.Add(to, slow(0.02*percent, 30*time.Second), oldTableReader{conns, &s.server}.read)
	s.neglected.Add(to, slow(0.02*percent, time.Minute), neglectReader{conns, s.clusterSources, thorough}.read)
	s.shapes.Add(to, slow(0.02*percent, 30*time.Second), shapeReader{conns, &s.churn, &s.waits, thorough, started}.read)
}

// cluesDelay leaves the first frame, and a short run, to the other sources.
const cluesDelay = 3 * time.Second

func (c Config) cluesDelay() time.Duration {
	if c.Thorough || c.diagnosis {
		return 0
	}
	return cluesDelay
}

func (c Config) costsShare() float64 {
	if c.once {
		return 5 * percent
	}
	return 0.03 * percent
}

func (c Config) quickClue(ticks int, delay time.Duration) cadence {
	if c.Thorough {
		return cadence{Share: 1 * percent, Ticks: 2}
	}
	return cadence{Share: 0.02 * percent, Ticks: ticks, Delay: delay}
}
