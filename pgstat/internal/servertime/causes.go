package servertime

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// causeOfWait ignores case, which differs between versions.
func causeOfWait(t task) cpuprofile.Cause {
	is := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(t.Event), prefix) })
	}
	switch {
	case t.Type == "Lock", is("lockmanager", "lockfastpath"):
		return cpuprofile.Locks
	case is("buffile", "reorderbuffer"):
		return cpuprofile.Spills
	case is("wal", "syncrep"):
		return cpuprofile.WAL
	case is("sinval"):
		return cpuprofile.Invalidation
	case is("datafileextend", "datafiletruncate", "datafilewrite"):
		return cpuprofile.FileSystem
	}
	return cpuprofile.Other
}

// churnCosts are the usual seconds of CPU for one temp relation, by cause.
var churnCosts = []struct {
	cause                       cpuprofile.Cause
	created, truncated, emptied float64
}{
	{cpuprofile.FileSystem, 60e-6, 60e-6, 30e-6},
	{cpuprofile.Catalog, 120e-6, 30e-6, 5e-6},
	{cpuprofile.Invalidation, 25e-6, 15e-6, 5e-6},
	{cpuprofile.Locks, 15e-6, 5e-6, 2e-6},
}

// A Profile is a profile's samples by pool. The zero Pool has those of the backends that ended meanwhile.
type Profile map[Pool]cpuprofile.Counts

// An Explainer gives causes to the time on CPU. It remembers the last minute's churn, to estimate them where there is no profile.
type Explainer struct{ churn window.Tally[churnOf] }

// churnOf is an act of a pool. The idle pool with no client stands for the whole database.
type churnOf struct {
	Pool
	pgstat.Act
}

// A pool is what is known of a [Pool].
type pool struct {
	running, cores float64
	inIO           cpuprofile.Shares // in sessions
	churn          pgstat.Churn
	files          pgstat.Split
	listed         bool
}

// Explain replaces the snapshot's server time with a copy that has all its causes. Cores is nil if the CPU is not known.
func (e *Explainer) Explain(s *pgstat.Snapshot, cores map[Pool]float64, profile pgstat.Reading[Profile]) {
	work, pools := slices.Clone(s.ServerTime.Value), map[Pool]*pool{}
	for _, w := range work {
		key := Pool{w.Database, w.Client, w.Idle}
		if pools[key] == nil {
			pools[key] = &pool{cores: cores[key]}
		}
		switch p := pools[key]; w.Type {
		case pgstat.OnCPU:
			p.running += w.Sessions
		case "IO":
			p.inIO[w.Causes.Largest()] += w.Sessions
		}
	}
	e.findChurn(s, pools)
	for i := range work {
		w := &work[i]
		key := Pool{w.Database, w.Client, w.Idle}
		p := pools[key]
		switch {
		case w.Type == pgstat.OnCPU && w.Idle:
			w.Causes, w.Estimated = only(cpuprofile.Invalidation), cores == nil
		case w.Type == pgstat.OnCPU:
			shares, profiled := p.profiled(key, profile, s.TakenAt)
			if !profiled {
				shares = p.estimated()
			}
			w.Causes, w.Estimated = p.outsideIO(shares), !profiled
		}
		w.Causes[p.causeOfFiles()] += take(&w.Causes[cpuprofile.FileSystem])
	}
	s.ServerTime.Value = work
}

func take(share *float64) (taken float64) {
	taken, *share = *share, 0
	return taken
}

// findChurn gives each pool the churn of its sessions. What no session is known for goes to the pools that may have made it.
func (e *Explainer) findChurn(s *pgstat.Snapshot, pools map[Pool]*pool) {
	sample := map[churnOf]float64{}
	add := func(key Pool, c pgstat.Churn) {
		if c.PerSecond() > 0 {
			sample[churnOf{key, pgstat.Create}] += c.Created
			sample[churnOf{key, pgstat.Replace}] += c.Truncated
			sample[churnOf{key, pgstat.Empty}] += c.Emptied
		}
	}
	for i := range s.Sessions.OrZero() {
		session := &s.Sessions.Value[i]
		key := Pool{Database: session.Database, Client: session.Who()}
		add(key, session.Churn)
		if p := pools[key]; p != nil {
			p.files = pgstat.Split{InRAM: p.files.InRAM + session.TempFiles.InRAM, OnDisk: p.files.OnDisk + session.TempFiles.OnDisk}
			p.listed = p.listed || session.ChurnKnown && s.TakenAt.Sub(session.Started) > idleAfter
		}
	}
	measured := false
	for i := range s.Databases.Value {
		d := &s.Databases.Value[i]
		add(Pool{Database: d.Name, Idle: true}, d.Churn.OrZero())
		addSampled(d, add)
		measured = measured || d.Churn.Known()
	}
	if measured {
		e.churn.Add(s.TakenAt, sample)
	}
	means := e.churn.Mean(s.TakenAt, time.Minute)
	churn := func(key Pool) pgstat.Churn {
		of := func(act pgstat.Act) float64 { return means[churnOf{key, act}] }
		return pgstat.Churn{Created: of(pgstat.Create), Truncated: of(pgstat.Replace), Emptied: of(pgstat.Empty)}
	}
	explained, suspected := map[string]float64{}, map[string]float64{}
	suspect := func(key Pool, p *pool) bool {
		othersCaught := len(s.Database(key.Database).SampledChurn.OrZero()) > 0
		return !key.Idle && key.Role != "" && (!p.listed && !othersCaught || p.churn.PerSecond() > 0)
	}
	for key, p := range pools {
		if !key.Idle {
			p.churn = churn(key)
			explained[key.Database] += p.churn.PerSecond()
		}
		if suspect(key, p) {
			suspected[key.Database] += p.running
		}
	}
	for key, p := range pools {
		whole := churn(Pool{Database: key.Database, Idle: true})
		rest := whole.PerSecond() - explained[key.Database]
		if rest > 0 && p.running > 0 && suspect(key, p) {
			part := rest / whole.PerSecond() * p.running / suspected[key.Database]
			p.churn = p.churn.Plus(scaled(whole, part))
		}
		hasDisk := slices.ContainsFunc(s.RAMDisks.Value, func(d pgstat.RAMDisk) bool { return d.Database == key.Database })
		if hasDisk && p.files.Total() == 0 && p.churn.PerSecond() > 0 {
			p.files.InRAM = 1 // its tables do not last long enough to be counted
		}
	}
}

// addSampled shares out a database's churn among the clients that were caught at it, where there are no file events.
func addSampled(d *pgstat.Database, add func(Pool, pgstat.Churn)) {
	var all float64
	for _, caught := range d.SampledChurn.OrZero() {
		all += caught.Weight
	}
	for _, caught := range d.SampledChurn.OrZero() {
		add(Pool{Database: d.Name, Client: caught.Client}, scaled(d.Churn.OrZero(), caught.Weight/all))
	}
}

func scaled(c pgstat.Churn, by float64) pgstat.Churn {
	return pgstat.Churn{Created: c.Created * by, Truncated: c.Truncated * by, Emptied: c.Emptied * by}
}

// causeOfFiles tells what the pool's work on files is for. That on permanent tables is no cost of temp tables.
func (p *pool) causeOfFiles() cpuprofile.Cause {
	switch {
	case p.files.InRAM > p.files.OnDisk:
		return cpuprofile.Tmpfs
	case p.files.OnDisk > 0, p.churn.PerSecond() > 0:
		return cpuprofile.FileSystem
	}
	return cpuprofile.Other
}

// profiled gives the pool's part of a profile, if that has enough samples and still describes its work.
func (p *pool) profiled(key Pool, profile pgstat.Reading[Profile], now time.Time) (cpuprofile.Shares, bool) {
	const fewestSamples, stillChurns = 50, 10
	counts := profile.Value[key]
	if counts.Total() < fewestSamples && !p.listed {
		counts = profile.Value[Pool{}]
	}
	age := now.Sub(profile.At)
	moved := age > 10*time.Second && p.causeOfFiles() == cpuprofile.Tmpfs && counts[cpuprofile.FileSystem] > counts[cpuprofile.Tmpfs]
	if counts.Total() < fewestSamples || moved || age > ProfileLasts || age > time.Minute && p.churn.PerSecond() < stillChurns {
		return cpuprofile.Shares{}, false
	}
	return counts.Shares(), true
}

// ProfileLasts is for how long a profile is believed.
const ProfileLasts = 10 * time.Minute

func (p *pool) estimated() (shares cpuprofile.Shares) {
	const mostOverhead, costInRAM = 0.8, 0.3
	var overhead float64
	for _, cost := range churnCosts {
		c := p.churn
		shares[cost.cause] = c.Created*cost.created + (c.Truncated-c.Emptied)*cost.truncated + c.Emptied*cost.emptied
		if cost.cause == cpuprofile.FileSystem && p.causeOfFiles() == cpuprofile.Tmpfs {
			shares[cost.cause] *= costInRAM
		}
		overhead += shares[cost.cause]
	}
	whole := max(cmp.Or(p.cores, p.running), overhead/mostOverhead)
	for cause := range shares {
		shares[cause] /= whole
	}
	shares[cpuprofile.Other] = 1 - overhead/whole
	return shares
}

// outsideIO turns shares of all the pool's CPU into those of its time on CPU.
// A wait for I/O is mostly the kernel's work on the file, which must not count twice.
func (p *pool) outsideIO(shares cpuprofile.Shares) cpuprofile.Shares {
	inIO := p.inIO
	if p.causeOfFiles() == cpuprofile.Tmpfs {
		inIO[cpuprofile.Tmpfs] = take(&inIO[cpuprofile.FileSystem])
		shares[cpuprofile.Tmpfs] += take(&shares[cpuprofile.FileSystem])
	}
	whole := p.running
	for cause, share := range shares {
		whole += min(inIO[cause], share*p.running/max(1-share, 0.1))
	}
	var left float64
	for cause, share := range shares {
		shares[cause] = max(0, share*whole-inIO[cause])
		left += shares[cause]
	}
	if left == 0 {
		return only(cpuprofile.Other)
	}
	for cause := range shares {
		shares[cause] /= left
	}
	return shares
}
