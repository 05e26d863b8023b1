package pgstat

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/slots"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
)

// Before PostgreSQL 16 a slot cannot be asked for. Its session is then a known one, or one that is not listed yet.
const sightingSQL = `
	select pid, coalesce(application_name, ''), coalesce(substr(textsend(query), 1, 4096), ''), query_start
	from pg_stat_get_backend_idset() id, pg_stat_get_activity(pg_stat_get_backend_pid(id))
	where pg_stat_get_backend_dbid(id) = $1::oid
	  and (id = $2::int4 or pg_stat_get_backend_pid(id) = $3::int4 or $2 = 0 and pg_stat_get_backend_start(id) >= $4::timestamptz)`

// A sightingReader catches the statements that cause churn. They take a millisecond, so the list of
// sessions seldom shows one. It therefore waits for a file event, and then asks what that file's session is running.
type sightingReader struct {
	conns    *monitorConns
	server   *source[serverFacts]
	layout   *source[files.Layout]
	sessions *source[sessionList]
	churn    *source[files.Churn]
	dearest  time.Duration // a reading ends when it has cost so much

	memory   slots.Memory
	readings []sightings // the recent ones
}

type sightings struct {
	at   time.Time
	seen []clue.Sighting
}

// A catch is a file event, and what its session was found to be running.
type catch struct {
	files.Event
	at      time.Time
	running runningStatement
}

type runningStatement struct {
	PID         int32
	Application string
	Text        []byte
	Began       *time.Time
}

func (r *sightingReader) read(ctx context.Context, meter *pace.Meter) ([]clue.Sighting, error) {
	const worthCatching, remembered, mostReadings = 20, time.Minute, 8
	churn := r.churn.Fresh()
	if churn.Problem != "" {
		return nil, errors.New(churn.Problem)
	}
	if !churn.Known() {
		return nil, schedule.ErrNoNews
	}
	slotsIn := map[uint32]int{}
	for slot := range churn.Value.BySlot {
		if Churn(churn.Value.Database(slot.Database)).PerSecond() >= worthCatching {
			slotsIn[slot.Database]++
		}
	}
	if len(slotsIn) > 0 {
		catches, err := r.listen(ctx, meter, churn.Value, slotsIn)
		if err != nil {
			return nil, err
		}
		r.readings = append(r.readings, sightings{time.Now(), sightingsOf(catches, churn.Value, r.server.Latest().Value)})
	}
	for len(r.readings) > mostReadings || len(r.readings) > 0 && time.Since(r.readings[0].at) > remembered {
		r.readings = r.readings[1:]
	}
	var all []clue.Sighting
	for _, reading := range r.readings {
		all = append(all, reading.seen...)
	}
	return all, nil
}

// listen shares its tries among the databases and their slots, so that the busiest does not take them all.
func (r *sightingReader) listen(ctx context.Context, meter *pace.Meter, churn files.Churn, slotsIn map[uint32]int) (catches []catch, err error) {
	// Each try also costs this process about so much, in switching threads.
	const longest, tries, overhead = 700 * time.Millisecond, 48, 50 * time.Microsecond
	layout := r.layout.Latest().Value
	if layout.Unreachable != nil {
		return nil, layout.Unreachable
	}
	listener, err := churn.Listen(layout, func(oid uint32) bool { return slotsIn[oid] > 0 })
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	perDatabase := max(4, tries/len(slotsIn))
	tried, triedIn := map[files.Event]int{}, map[uint32]int{}
	wanted := func(e files.Event) bool {
		if rates := churn.BySlot[e.Slot]; e.Op == fileevents.Deleted && rates.Dropped <= rates.Truncated/4 {
			return false // TRUNCATE removes files too
		}
		return triedIn[e.Database] < perDatabase && tried[e] < max(1, perDatabase/2/slotsIn[e.Database])
	}
	for deadline := time.Now().Add(longest); time.Now().Before(deadline) && meter.Cost < r.dearest && len(catches) < perDatabase*len(slotsIn) && ctx.Err() == nil; {
		var c catch
		var ok bool
		meter.OnThread(func() { c.Event, c.at, ok = listener.Next(time.Until(deadline), wanted) })
		if !ok {
			continue
		}
		if c.running, err = r.runningIn(ctx, meter, c.Slot); err != nil {
			return nil, err
		}
		tried[c.Event]++
		triedIn[c.Database]++
		catches, meter.Cost = append(catches, c), meter.Cost+overhead
	}
	return catches, nil
}

// runningIn returns the zero value if the slot's session has ended, or cannot be told.
func (r *sightingReader) runningIn(ctx context.Context, meter *pace.Meter, slot files.Slot) (runningStatement, error) {
	facts, list, id, pid := r.server.Latest().Value, r.sessions.Latest().Value.all, slot.Number, int32(0)
	if !slots.ServerKnowsSlots(facts.VersionNum) {
		holder, _ := list.Holder(slot.Database, slot.Number)
		id, pid = 0, holder.PID
	}
	var rows []runningStatement
	err := r.conns.inCluster(ctx, meter, func(ctx context.Context, conn *connect.Conn) (err error) {
		rows, err = connect.Rows[runningStatement](ctx, conn, sightingSQL, slot.Database, id, pid, list.At)
		return err
	})
	for _, row := range rows {
		if id != 0 || row.PID == pid {
			return row, err
		}
		if its, ok := r.memory.Slot(facts.process, row.PID); ok && its == slot.Number {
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

func sightingsOf(catches []catch, churn files.Churn, facts serverFacts) []clue.Sighting {
	catches = slices.DeleteFunc(catches, func(c catch) bool { return c.running.PID == 0 })
	alike := map[files.Event]float64{}
	for _, c := range catches {
		alike[c.Event]++
	}
	seen, shapes := make([]clue.Sighting, len(catches)), map[string]string{}
	for i, c := range catches {
		var shape string
		if text := string(c.running.Text); c.inTime() {
			if shapes[text] == "" {
				shapes[text] = sqltext.Shape(sqltext.Decode(c.running.Text, facts.databases[c.Database].Encoding))
			}
			shape = shapes[text]
		}
		rates := churn.BySlot[c.Slot]
		s := clue.Sighting{Database: facts.databaseName(c.Database), Application: c.running.Application, Act: actOf(c.Op, shape, rates)}
		s.Statement, s.Explicit = partThatDoes(s.Act, shape)
		// A slot that is too new to have a rate counts for little.
		s.Weight = max(1, map[fileevents.Op]float64{
			fileevents.Created: rates.Created + rates.Truncated - rates.Emptied, fileevents.Modified: rates.Emptied, fileevents.Deleted: rates.Dropped,
		}[c.Op]) / alike[c.Event]
		seen[i] = s
	}
	return seen
}

var (
	createsTemp = regexp.MustCompile(`(?i)\b(?:(?:create|into)\s+(?:(?:local|global)\s+)?temp(?:orary)?\s|create\s+table\s+pg_temp\.)`)
	namesAct    = map[clue.Act]*regexp.Regexp{
		clue.Create:  createsTemp,
		clue.Replace: regexp.MustCompile(`(?i)\btruncate\s`),
		clue.Empty:   regexp.MustCompile(`(?i)\b(?:fasttruncate"?\s*\(|truncate\s|vacuum\b)`),
		clue.Drop:    regexp.MustCompile(`(?i)\b(?:drop\b|discard\s)`),
	}
)

// actOf tells CREATE from TRUNCATE by the statement, or else by what its session does most.
func actOf(op fileevents.Op, shape string, rates files.Rates) clue.Act {
	creates, truncates := createsTemp.MatchString(shape), namesAct[clue.Replace].MatchString(shape)
	switch {
	case op == fileevents.Deleted:
		return clue.Drop
	case op == fileevents.Modified:
		return clue.Empty
	case creates && !truncates, creates == truncates && rates.Created >= rates.Truncated-rates.Emptied:
		return clue.Create
	}
	return clue.Replace
}

// partThatDoes picks the statement that names an act from a message of several. If none does, it is the whole message.
func partThatDoes(act clue.Act, shape string) (part string, explicit bool) {
	const longest = 200
	part = shape
	if at := namesAct[act].FindStringIndex(shape); at != nil {
		part, _, _ = strings.Cut(shape[strings.LastIndex(shape[:at[0]], ";")+1:], ";")
		explicit = true
	}
	if runes := []rune(part); len(runes) > longest {
		part = string(runes[:longest]) + "..."
	}
	return strings.TrimSpace(part), explicit
}
