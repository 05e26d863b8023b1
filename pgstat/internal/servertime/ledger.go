// Package servertime works out [pgstat.ServerTime] from samples of the sessions and from the CPU clocks of their processes.
package servertime

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
	"unique"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

// A Pool is the sessions of one client in one database. Those that are idle count apart.
type Pool struct {
	Database string
	pgstat.Client
	Idle bool
}

// PoolOf counts a session as idle if it has run no statement since a time.
// A listener wakes for notifications, which are no cost of churn.
func PoolOf(b *sessions.Backend, since time.Time) Pool {
	return Pool{b.Database, b.Who(), b.State == "idle" && b.StateSince.Before(since) && b.Kind != "LISTEN"}
}

// idleAfter is longer than a busy session's pause between two statements.
const idleAfter = time.Second

type task struct {
	Pool
	statement, kind string
	sessions.WaitEvent
}

var onCPU = sessions.WaitEvent{Type: pgstat.OnCPU, Event: pgstat.OnCPU}

// A Ledger is the samples of the last minute.
type Ledger struct {
	tasks  window.Tally[unique.Handle[task]]
	shapes map[string]string // of the statements in the last sample
}

// Sample counts the busy sessions of a list.
func (l *Ledger) Sample(list sessions.List, now time.Time) {
	sample, shapes := map[unique.Handle[task]]float64{}, map[string]string{}
	for _, b := range list.Sessions {
		if !b.Busy() {
			continue
		}
		t := task{Pool: PoolOf(b, list.All.At.Add(-idleAfter)), WaitEvent: b.Wait}
		if !t.Idle {
			t.statement, t.kind = cmp.Or(shapes[b.Statement], l.shapes[b.Statement]), b.Kind
			if t.statement == "" {
				t.statement = sqltext.Shape(b.Statement)
			}
			shapes[b.Statement] = t.statement
		}
		sample[unique.Make(t)]++
	}
	l.tasks.Add(now, sample)
	l.shapes = shapes
}

// Sum gives the server time. The time on CPU has no causes yet. Cores is nil if the CPU cannot be measured.
func (l *Ledger) Sum(now time.Time, cores map[Pool]float64) pgstat.ServerTime {
	tasks, sampled := map[task]float64{}, map[Pool]float64{}
	for handle, mean := range l.tasks.Mean(now, time.Minute) {
		t := handle.Value()
		if t.Idle && cores != nil {
			continue // their clocks tell it better
		}
		tasks[t] = mean
		if t.WaitEvent == onCPU {
			sampled[t.Pool] += mean
		}
	}
	if cores != nil {
		running := l.running(sampled, cores)
		for t := range tasks {
			if t.WaitEvent == onCPU {
				tasks[t] *= running[t.Pool] / sampled[t.Pool]
			}
		}
		for pool, sessions := range running {
			if sampled[pool] == 0 {
				tasks[task{Pool: pool, WaitEvent: onCPU}] = sessions
			}
		}
	}
	return largest(tasks)
}

// running is each pool's time on a core or in the queue for one. Samples see both, but are few. The clocks
// are exact, but miss the queue. So the clocks are stretched by the server's queue, as far as the pool's samples allow.
func (l *Ledger) running(sampled, cores map[Pool]float64) map[Pool]float64 {
	const fewestSightings = 4
	var allSampled, allCores float64
	running := make(map[Pool]float64, len(cores))
	for pool, sessions := range sampled {
		allSampled, running[pool] = allSampled+sessions, 0
	}
	for pool, used := range cores {
		running[pool] = used
		if !pool.Idle {
			allCores += used
		}
	}
	samples, stretch := l.tasks.Samples(), 1.0
	if allSampled*samples >= fewestSightings && allCores > 0 {
		stretch = allSampled / allCores
	}
	for pool, used := range running {
		if !pool.Idle {
			chance := math.Sqrt(sampled[pool]/samples) + 1/samples
			running[pool] = max(used, sampled[pool]-chance, min(stretch*used, sampled[pool]+chance))
		}
	}
	return running
}

// largest keeps the statements of only the largest tasks, since an application may have any number of shapes.
func largest(tasks map[task]float64) pgstat.ServerTime {
	const mostStatements, leastSessions = 100, 0.001
	if all := ranked(tasks); len(all) > mostStatements {
		for _, t := range all[mostStatements:] {
			sessions := tasks[t]
			delete(tasks, t)
			t.statement = ""
			tasks[t] += sessions
		}
	}
	var total pgstat.ServerTime
	for _, t := range ranked(tasks) {
		if tasks[t] < leastSessions {
			break
		}
		w := pgstat.Work{Database: t.Database, Client: t.Client, Statement: t.statement, Kind: t.kind, Idle: t.Idle}
		w.Wait = pgstat.Wait{Type: t.Type, Event: t.Event, Sessions: tasks[t]}
		if t.WaitEvent != onCPU {
			w.Causes = only(causeOfWait(t))
		}
		total = append(total, w)
	}
	return total
}

func ranked(tasks map[task]float64) []task {
	return slices.SortedFunc(maps.Keys(tasks), func(a, b task) int {
		return cmp.Or(cmp.Compare(tasks[b], tasks[a]), cmp.Compare(a.Database, b.Database), cmp.Compare(a.Role, b.Role),
			cmp.Compare(a.Application, b.Application), cmp.Compare(a.statement, b.statement), cmp.Compare(a.Event, b.Event))
	})
}

func only(cause cpuprofile.Cause) (shares cpuprofile.Shares) {
	shares[cause] = 1
	return shares
}
