package collect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/churn"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

var _ = register(schedule.Rare, (*statementCatcher).read).
	publish(func(to *Assembly, r pgstat.Reading[churnStatements]) {
		for listed, d := range to.EachDatabase() {
			d.ChurnStatements = pgstat.Derive(r, r.Value[listed.OID])
		}
	})

type churnStatements = map[uint32][]pgstat.ChurnStatement // by database

// Before PostgreSQL 16 a slot cannot be asked for. Its session is then a known one, or one that is not listed yet.
const runningSQL = `
	select pid, coalesce(pg_get_userbyid(usesysid)::text, ''), coalesce(application_name, ''),
	       coalesce(host(client_addr), case client_port when -1 then 'local' else '' end),
	       coalesce(substr(textsend(query), 1, 4096), ''), query_start
	from pg_stat_get_backend_idset() id, pg_stat_get_activity(pg_stat_get_backend_pid(id))
	where pg_stat_get_backend_dbid(id) = $1::oid
	  and (id = $2::int4 or pg_stat_get_backend_pid(id) = $3::int4 or $2 = 0 and pg_stat_get_backend_start(id) >= $4::timestamptz)`

// A statementCatcher catches the statements that cause churn. They take a millisecond, so the list of
// sessions seldom shows one. It therefore waits for a file event, and then asks what that file's session is running.
type statementCatcher struct {
	memory slots.Memory
	rounds []catchRound // of the last minute
}

type catchRound struct {
	at     time.Time
	caught churnStatements
}

// A catch is a file event, and what its session was found to be running.
type catch struct {
	churn.Event
	at      time.Time
	running runningStatement
}

type runningStatement struct {
	PID int32
	pgstat.Client
	Text  []byte
	Began *time.Time
}

func (s *statementCatcher) read(ctx context.Context, r Run) (churnStatements, error) {
	const worthCatching = 20 // relations a second
	rates := FileChurn.Fresh(r)
	if !rates.Known() {
		r.Again()
		return nil, cmp.Or(rates.Missing.Err(), schedule.ErrNoNews)
	}
	slotsIn := map[uint32]int{}
	for slot := range rates.Value.BySlot {
		if rates.Value.ByDatabase[slot.Database].PerSecond() >= worthCatching {
			slotsIn[slot.Database]++
		}
	}
	s.rounds = slices.DeleteFunc(s.rounds, func(round catchRound) bool { return time.Since(round.at) > time.Minute })
	if len(slotsIn) == 0 {
		r.Again() // looking for churn costs nothing, and its first statements are wanted soon
	} else {
		catches, err := s.listen(ctx, r, rates.Value, slotsIn)
		if err != nil {
			return nil, err
		}
		s.rounds = append(s.rounds, catchRound{time.Now(), statementsOf(catches, rates.Value, Server.Latest(r.Set).Value)})
	}
	all := churnStatements{}
	for _, round := range s.rounds {
		for database, caught := range round.caught {
			all[database] = append(all[database], caught...)
		}
	}
	return all, nil
}

// listen shares its tries among the databases and their slots, so that the busiest does not take them all.
func (s *statementCatcher) listen(ctx context.Context, r Run, rates churn.Rates, slotsIn map[uint32]int) (catches []catch, err error) {
	const overhead = 50 * time.Microsecond // of each try, in switching threads
	longest, tries, mostCost := 700*time.Millisecond, 48, 4*time.Millisecond
	if r.Effort >= pgstat.Complete {
		longest, tries, mostCost = 2*time.Second, 200, 200*time.Millisecond
	}
	perDatabase := max(4, tries/len(slotsIn))
	tried, triedIn := map[churn.Event]int{}, map[uint32]int{}
	wanted := func(e churn.Event) bool {
		its := rates.BySlot[e.Slot]
		if slotsIn[e.Database] == 0 || e.Op == fileevents.Deleted && its.Dropped <= its.Truncated/4 { // TRUNCATE removes files too
			return false
		}
		return triedIn[e.Database] < perDatabase && tried[e] < max(1, perDatabase/2/slotsIn[e.Database])
	}
	deadline := time.Now().Add(longest)
	for time.Now().Before(deadline) && r.Cost < mostCost && len(catches) < perDatabase*len(slotsIn) && ctx.Err() == nil {
		var c catch
		var ok bool
		r.OnThread(func() { c.Event, c.at, ok = rates.Counter.Next(time.Until(deadline), wanted) })
		if !ok {
			continue
		}
		if c.running, err = s.runningIn(ctx, r, c.Slot); err != nil {
			return nil, err
		}
		tried[c.Event]++
		triedIn[c.Database]++
		catches, r.Cost = append(catches, c), r.Cost+overhead
	}
	return catches, nil
}

// runningIn returns the zero value if the slot's session has ended, or cannot be told.
func (s *statementCatcher) runningIn(ctx context.Context, r Run, slot files.Slot) (runningStatement, error) {
	facts, list, id, pid := Server.Latest(r.Set).Value, Sessions.Latest(r.Set).Value, slot.Number, int32(0)
	if !slots.ServerKnowsSlots(facts.VersionNum) {
		id = 0
		if i, known := list.Owners.Of(slot); known {
			pid = list.Sessions[i].PID
		}
	}
	rows, err := connect.Rows[runningStatement](ctx, r, runningSQL, slot.Database, id, pid, list.All.At)
	for _, row := range rows {
		if id != 0 || row.PID == pid {
			return row, err
		}
		if its, ok := s.memory.Slot(facts.process, row.PID); ok && its == slot.Number {
			return row, err
		}
	}
	return runningStatement{}, err
}

// inTime reports whether the statement had begun when the event happened. If not, it is a later
// one, and behind a pooler perhaps that of another application.
func (c catch) inTime() bool {
	// Files are removed last, after the commit. A statement that is younger than this has followed the one that did it.
	const shortestDrop = 150 * time.Microsecond
	if c.running.Began == nil {
		return false
	}
	age := c.at.Sub(*c.running.Began)
	return age >= shortestDrop || age >= 0 && c.Op != fileevents.Deleted
}

func statementsOf(catches []catch, rates churn.Rates, facts ServerFacts) churnStatements {
	catches = slices.DeleteFunc(catches, func(c catch) bool { return c.running.PID == 0 })
	alike := map[churn.Event]float64{}
	for _, c := range catches {
		alike[c.Event]++
	}
	caught := churnStatements{}
	for _, c := range catches {
		var shape string
		if c.inTime() {
			shape = sqltext.ChurnShape(sqltext.Decode(c.running.Text, facts.database(c.Database).Encoding))
		}
		statement := rates.Explain(c.Event, shape)
		statement.Client, statement.PID, statement.Weight = c.running.Client, c.running.PID, statement.Weight/alike[c.Event]
		caught[c.Database] = append(caught[c.Database], statement)
	}
	return caught
}
