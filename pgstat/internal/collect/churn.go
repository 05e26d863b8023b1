package collect

import (
	"context"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/churn"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// FileChurn is the churn of the whole cluster, from the host. Where it is missing, visits estimate it from the catalogs' counters.
var FileChurn = register(schedule.Tick, (*churnReader).read).publish(publishChurn)

type churnReader struct{ counter churn.Counter }

func (c *churnReader) close() { c.counter.Close() }

func (c *churnReader) read(ctx context.Context, r Run) (churn.Rates, error) {
	layout, err := reachableLayout(ctx, r)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		c.close()
		return churn.Rates{}, err
	}
	return c.counter.Count(ctx, r.Meter, layout, RAMSizes.Latest(r.Set).Value, DiskSizes.Latest(r.Set).Value)
}

func publishChurn(to *Assembly, rates pgstat.Reading[churn.Rates]) {
	for listed, d := range to.EachDatabase() {
		d.Churn = pgstat.Derive(rates, rates.Value.ByDatabase[listed.OID])
		d.EmptyingMissed = rates.Value.Missed[listed.OID]
		d.ChurnLog = pgstat.Derive(rates, rates.Value.Logs[listed.OID])
	}
	if !rates.Known() {
		return
	}
	for i := range to.Sessions.Value {
		to.Sessions.Value[i].ChurnKnown = true
	}
	for slot := range rates.Value.BySlot {
		if i, known := to.List.Owners.Of(slot); known {
			s := &to.Sessions.Value[i]
			s.Churn, s.ChurnKnown = rates.Value.Session(slot, s.Started)
			if s.Started.IsZero() { // it cannot be told from an earlier session
				s.Churn, s.ChurnKnown = pgstat.Churn{}, false
			}
		}
		for _, i := range to.List.Owners.Suspects(slot) {
			to.Sessions.Value[i].ChurnKnown = false
		}
	}
}
