package servertime

import (
	"runtime"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/conns"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// Clocks follow the CPU of the server's processes for the last minute.
//
// A backend may begin and end between two readings. The kernel then adds its time to the postmaster's, where it has no database.
type Clocks struct {
	Postmaster int // zero until it is found
	// LatestCores is the CPU of all sessions between the last two readings.
	LatestCores float64
	// Used is each database's time Since the first reading.
	Used  map[string]pgstat.TimeUsed
	Since time.Time

	processes   map[int32]*process
	at, sampled time.Time
	// These are of the last reading.
	ended  postmaster.CPUTime
	own    time.Duration
	unseen pgstat.TimeUsed
	// owed was counted already, and has not yet shown in ended.
	owed  time.Duration
	tally window.Tally[entry]
}

type process struct {
	used      time.Duration
	lasts     bool // it has been alive at a reading
	pool      Pool
	sightings float64 // on CPU, since used was read
	// These are what Used has of it. They are ahead of used until it is known to last.
	added time.Duration
	ticks postmaster.CPUTime
}

type entry struct {
	figure
	Pool // of the figures that have one
}

type figure int

const (
	elapsedSeconds figure = iota
	usedSeconds
	unseenSeconds
	samples
	// A new session that is busy tells how much of its life it had a core, and how much it waited for one.
	newRanSeconds
	newQueuedSeconds
	// busySightings are those of all busy sessions but parallel workers. The last ones are
	// those on CPU, of sessions that then ended before their clock could be read again.
	busySightings
	lastSightings
)

// Sample notes what the sessions of a list are doing.
func (c *Clocks) Sample(list sessions.List, now time.Time) {
	if c.processes == nil {
		return
	}
	busy := map[entry]float64{{figure: samples}: 1}
	waited := pgstat.TimeUsed{Waited: min(now.Sub(c.sampled), 4*time.Second).Seconds()}
	c.sampled = now
	for _, b := range list.Sessions {
		if b.Wait.Type == "IO" || b.Wait.Type == "LWLock" || b.Wait.Type == "Lock" {
			c.Used[b.Database] = c.Used[b.Database].Plus(1, waited)
		}
		if b.Busy() && b.Leader == 0 {
			busy[entry{busySightings, Pool{Database: b.Database}}]++
		}
		if b.Wait != onCPU {
			continue
		}
		p := c.follow(b.PID)
		p.pool, p.sightings = PoolOf(b, time.Time{}), p.sightings+1
	}
	c.tally.Add(now, busy)
}

func (c *Clocks) follow(pid int32) *process {
	if c.processes[pid] == nil {
		c.processes[pid] = &process{}
	}
	return c.processes[pid]
}

// Read reads the clocks. Own is the CPU that the monitor's own backends have used and taken with them, in all.
func (c *Clocks) Read(list sessions.List, own time.Duration, now time.Time) error {
	pid, err := postmaster.ParentOf(list.All.Backends[len(list.All.Backends)-1].PID) // the last are there for life
	if err == nil && pid != c.Postmaster {
		*c = Clocks{Postmaster: pid, Used: map[string]pgstat.TimeUsed{}, Since: now, processes: map[int32]*process{}, sampled: now}
	}
	// This comes first, so that a process that ends meanwhile is missed once, and not counted twice.
	ended, err := postmaster.EndedCPU(c.Postmaster)
	if err != nil {
		*c = Clocks{}
		return err
	}
	for _, b := range list.All.Backends {
		c.follow(b.PID)
	}
	figures, pools := map[entry]float64{}, make(map[int32]Pool, len(list.Sessions))
	for _, b := range list.Sessions {
		pools[b.PID] = PoolOf(b, now.Add(-max(idleAfter, now.Sub(c.at))))
	}
	counted, seen := own-c.own, 0.0
	var added time.Duration // to Used, and now about to show as unseen
	for pid, p := range c.processes {
		used, alive := postmaster.CPUUsed(pid)
		if !alive || used < p.used {
			counted, added = counted+p.used, added+p.added-p.used
			if p.sightings > 0 {
				figures[entry{lastSightings, p.pool}] += p.sightings
			}
			delete(c.processes, pid)
			continue
		}
		if pool, listed := pools[pid]; listed {
			p.pool = pool
		}
		c.addUsed(pid, p, used)
		if !p.lasts && !c.at.IsZero() { // a short-lived one is left to the samples, whole
			p.lasts = true
			p.noteQueueing(pid, figures)
			continue
		}
		if p.pool.Database != "" && used > p.used {
			figures[entry{usedSeconds, p.pool}] += (used - p.used).Seconds()
			seen += (used - p.used).Seconds()
		}
		p.used, p.lasts, p.sightings = used, true, min(p.sightings, 0.5) // one that ends does so halfway to the next sample
	}
	if !c.at.IsZero() {
		user, kernel := ended.User-c.ended.User, ended.Kernel-c.ended.Kernel
		unseen, elapsed := user+kernel-counted-c.owed, now.Sub(c.at)
		c.owed = min(max(0, -unseen), counted)
		// A process that is in no list, such as the logger, may end with the time of months.
		unseen = min(max(0, unseen), elapsed*time.Duration(runtime.NumCPU()))
		figures[entry{figure: unseenSeconds}], figures[entry{figure: elapsedSeconds}] = unseen.Seconds(), elapsed.Seconds()
		c.tally.Add(now, figures)
		rest, inKernel := max(0, unseen-added).Seconds(), float64(kernel)/float64(max(user+kernel, 1))
		c.unseen = pgstat.TimeUsed{CPU: rest, User: rest * (1 - inKernel), Kernel: rest * inKernel}
		c.LatestCores = (seen + unseen.Seconds()) / elapsed.Seconds()
	}
	c.at, c.ended, c.own = now, ended, own
	return nil
}

func (p *process) noteQueueing(pid int32, figures map[entry]float64) {
	if p.sightings > 0 {
		ran, queued := postmaster.Scheduled(pid)
		figures[entry{figure: newRanSeconds}] += ran.Seconds()
		figures[entry{figure: newQueuedSeconds}] += queued.Seconds()
	}
}

// addUsed adds the time that a process has used since the last reading.
func (c *Clocks) addUsed(pid int32, p *process, used time.Duration) {
	last, cpu := p.ticks, used-p.added
	p.added = used
	if p.pool.Database == "" || cpu == 0 {
		return
	}
	if ticks, alive := postmaster.CPUTicks(pid); alive {
		p.ticks = ticks
	}
	c.Used[p.pool.Database] = c.Used[p.pool.Database].Plus(1,
		pgstat.TimeUsed{CPU: cpu.Seconds(), User: (p.ticks.User - last.User).Seconds(), Kernel: (p.ticks.Kernel - last.Kernel).Seconds()})
}

// Traffic is what the server's counters say of a database: its new connections a second, and its average number of active sessions.
type Traffic struct{ Connects, Active float64 }

// Cores gives the CPU of each pool, or nil until the clocks have been read twice. Call it once after each reading. It calls
// traffic only if backends end unseen. That may give nil: the samples alone then share out their time.
func (c *Clocks) Cores(traffic func() map[string]Traffic) map[Pool]float64 {
	const noticeable = 0.01 // cores
	sums := c.tally.Sums()
	elapsed := sums[entry{figure: elapsedSeconds}]
	if elapsed == 0 {
		return nil
	}
	cores := map[Pool]float64{}
	for e, seconds := range sums {
		if e.figure == usedSeconds {
			cores[e.Pool] = seconds / elapsed
		}
	}
	if unseen := sums[entry{figure: unseenSeconds}] / elapsed; unseen >= noticeable {
		for database, its := range shareOut(unseen, traffic(), sums, cores) {
			share := its / unseen
			c.unseen.Guessed = c.unseen.CPU * (1 - share)
			c.Used[database] = c.Used[database].Plus(share, c.unseen)
		}
	}
	return cores
}

// shareOut splits the unseen CPU in two. The start and end of backends, which no sample shows, go by
// the number of each database's connections. The rest goes by how long its short-lived sessions ran.
// It adds the parts to cores, and returns them by database.
func shareOut(unseen float64, traffic map[string]Traffic, sums map[entry]float64, cores map[Pool]float64) map[string]float64 {
	sighted := map[string]float64{}
	for e, sightings := range sums {
		if e.figure == lastSightings {
			sighted[e.Database] += sightings
		}
	}
	connecting, running := map[string]float64{}, map[string]float64{}
	for database, sightings := range sighted {
		running[database] = sightings / sums[entry{figure: samples}]
	}
	for database, t := range traffic {
		const often = 1 // a second
		if t.Connects >= often {
			// The counter is exact, but includes waits and lasting sessions. The samples tell which part to take.
			part := (sighted[database] + 0.5) / (sums[entry{busySightings, Pool{Database: database}}] + 0.5)
			connecting[database], running[database] = t.Connects*conns.BackendCost.Seconds(), t.Active*part
		}
	}
	shares := map[string]float64{}
	rest := unseen
	if total(connecting) > 0 {
		// With no queue for a core, the time of statements is their CPU. The longer the queue, the more the usual cost must do.
		onCore, ran := 1.0, sums[entry{figure: newRanSeconds}]
		if ran > 0 {
			onCore = ran / (ran + sums[entry{figure: newQueuedSeconds}])
		}
		rest = onCore*min(unseen, onCore*total(running)) + (1-onCore)*min(max(0, unseen-total(connecting)), total(running))
	}
	for database, weight := range connecting {
		shares[database] += (unseen - rest) * weight / total(connecting)
	}
	for database, weight := range running {
		if weight > 0 {
			shares[database] += rest * weight / total(running)
		}
	}
	for e, sightings := range sums {
		if e.figure == lastSightings {
			cores[e.Pool] += shares[e.Database] * sightings / sighted[e.Database]
		}
	}
	for database, share := range shares {
		if sighted[database] == 0 {
			cores[Pool{Database: database, Client: pgstat.Client{Application: "short connections"}}] = share
		}
	}
	return shares
}

func total[K comparable](parts map[K]float64) (sum float64) {
	for _, part := range parts {
		sum += part
	}
	return sum
}
