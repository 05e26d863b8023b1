// Package churn measures how fast temp relations come and go, from the kernel's file events. It needs no connection.
//
// The catalogs' counters stand in only where there are no events: they also count permanent tables, and move only when a statement ends.
package churn

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

const (
	// Span is the time that rates are averaged over.
	Span = pgstat.ChurnTime
	// LeastSpan is the shortest time that gives a rate.
	LeastSpan = 950 * time.Millisecond
)

// Rates are what has lately happened to temp relations' files. The maps leave out what has none.
type Rates struct {
	ByDatabase map[uint32]pgstat.Churn
	BySlot     map[files.Slot]pgstat.Churn
	Logs       map[uint32]pgstat.ChurnLog // by database
	// Missed says why a database's emptying in place may be more than a fifth off.
	Missed map[uint32]*pgstat.Reason
	// Counter is the one that measured them.
	Counter *Counter

	batches []batch
}

// A batch is the relations of one stretch of watching.
type batch struct {
	began  time.Time
	length time.Duration
	counts map[files.Slot]pgstat.Churn
	// doubts are how far off each database's emptied relations may be.
	doubts map[uint32]float64
}

func (b *batch) addEmptied(emptied map[files.Slot]estimate) {
	b.doubts = map[uint32]float64{}
	for slot, e := range emptied {
		if e.count > 0 {
			b.counts[slot] = b.counts[slot].Plus(pgstat.Churn{Truncated: e.count, Emptied: e.count})
			b.doubts[slot.Database] += e.doubt
		}
	}
}

func (c *Counter) rates(missed map[uint32]*pgstat.Reason) (Rates, error) {
	for len(c.batches) > 1 && time.Since(c.batches[1].began) >= Span {
		c.batches = slices.Delete(c.batches, 0, 1)
	}
	if time.Since(c.batches[0].began) < LeastSpan {
		return Rates{}, schedule.ErrNoNews
	}
	rates := Rates{map[uint32]pgstat.Churn{}, map[files.Slot]pgstat.Churn{}, nil, missed, c, slices.Clone(c.batches)}
	var seconds float64
	doubts := map[uint32]float64{}
	for _, b := range c.batches {
		seconds += b.length.Seconds()
		for slot := range b.counts {
			if _, done := rates.BySlot[slot]; !done {
				rates.BySlot[slot] = rateOf(slot, c.batches)
				rates.ByDatabase[slot.Database] = rates.ByDatabase[slot.Database].Plus(rates.BySlot[slot])
			}
		}
		for database, doubt := range b.doubts {
			doubts[database] += doubt // the batches have much the same sample, so their errors do not cancel
		}
	}
	for database, doubt := range doubts {
		const negligible = 10 // relations a second
		if doubt/seconds > max(negligible, rates.ByDatabase[database].Emptied/6) {
			missed[database] = &pgstat.Reason{Text: "emptying in place is a rough estimate: its tables have no index, or are many and unevenly used"}
		}
	}
	c.log()
	rates.Logs = c.logs
	return rates, nil
}

// Session returns the churn of a session that began at a time. Slots are reused, so it leaves out
// what came before. It reports false if all of the slot's churn may be an earlier session's.
func (r Rates) Session(slot files.Slot, started time.Time) (pgstat.Churn, bool) {
	first := slices.IndexFunc(r.batches, func(b batch) bool { return b.began.After(started) })
	if first < 0 {
		return pgstat.Churn{}, false
	}
	return rateOf(slot, r.batches[first:]), true
}

// log adds the batches since the last span to each database's log, once they make a second.
func (c *Counter) log() {
	first := slices.IndexFunc(c.batches, func(b batch) bool { return !b.began.Before(c.logged) })
	if first < 0 || c.since.Sub(c.batches[first].began) < LeastSpan {
		return
	}
	var seconds float64
	counts := map[uint32]pgstat.Churn{}
	for _, b := range c.batches[first:] {
		seconds += b.length.Seconds()
		for slot, count := range b.counts {
			counts[slot.Database] = counts[slot.Database].Plus(count)
		}
	}
	logs := map[uint32]pgstat.ChurnLog{}
	for _, dir := range c.dirs {
		database := dir.database
		churn := counts[database].Times(1 / seconds)
		churn.Created = max(0, churn.Created)
		if _, done := logs[database]; !done && (c.logs[database] != nil || churn != pgstat.Churn{}) {
			logs[database] = c.logs[database].With(pgstat.ChurnSpan{From: c.batches[first].began, To: c.since, Churn: churn})
		}
	}
	c.logs, c.logged = logs, c.since
}

func rateOf(slot files.Slot, batches []batch) pgstat.Churn {
	var sum pgstat.Churn
	var seconds float64
	for _, b := range batches {
		sum, seconds = sum.Plus(b.counts[slot]), seconds+b.length.Seconds()
	}
	sum.Created = max(0, sum.Created)
	return sum.Times(1 / seconds)
}
