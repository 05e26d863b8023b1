// Package churn measures how fast temp relations come and go, from the kernel's file events. It needs no connection.
package churn

import (
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

const (
	// Span is the time that rates are averaged over.
	Span = 5 * time.Second
	// LeastSpan is the shortest time that gives a rate.
	LeastSpan = 950 * time.Millisecond
)

// Rates are what has lately happened to temp relations' files. The maps leave out what has none.
type Rates struct {
	ByDatabase map[uint32]pgstat.Churn
	BySlot     map[files.Slot]pgstat.Churn
	Logs       map[uint32]pgstat.ChurnLog // by database
	// Counter is the one that measured them.
	Counter *Counter

	batches   []batch
	rewritten *Rewritten
}

// A batch is the relations of one stretch of watching.
type batch struct {
	began  time.Time
	length time.Duration
	counts map[files.Slot]pgstat.Churn
}

// Session returns the churn of a session that began at a time. Slots are reused, so it leaves out
// what came before. It reports false if all of the slot's churn may be an earlier session's.
func (r Rates) Session(slot files.Slot, started time.Time) (pgstat.Churn, bool) {
	emptied := r.BySlot[slot].Emptied
	first := slices.IndexFunc(r.batches, func(b batch) bool { return b.began.After(started) })
	if first < 0 || emptied > 0 && r.rewritten.began.Before(started) {
		return pgstat.Churn{}, false
	}
	return rateOf(slot, r.batches[first:], emptied), true
}

// log adds the batches since the last span to each database's log, once they make a second.
func (c *Counter) log(rates Rates) {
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
	for _, database := range c.dirs {
		emptied := rates.ByDatabase[database].Emptied
		churn := counts[database].Times(1 / seconds).Plus(pgstat.Churn{Truncated: emptied, Emptied: emptied})
		churn.Created = max(0, churn.Created)
		if _, done := logs[database]; !done && (c.logs[database] != nil || churn != pgstat.Churn{}) {
			logs[database] = c.logs[database].With(pgstat.ChurnSpan{From: c.batches[first].began, To: c.since, Churn: churn})
		}
	}
	c.logs, c.logged = logs, c.since
}

func rateOf(slot files.Slot, batches []batch, emptied float64) pgstat.Churn {
	var sum pgstat.Churn
	var seconds float64
	for _, b := range batches {
		sum, seconds = sum.Plus(b.counts[slot]), seconds+b.length.Seconds()
	}
	return pgstat.Churn{
		Created: max(0, sum.Created) / seconds, Truncated: sum.Truncated/seconds + emptied, Dropped: sum.Dropped / seconds, Emptied: emptied,
	}
}
