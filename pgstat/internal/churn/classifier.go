package churn

import (
	"cmp"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/fileevents"
	"github.com/pgtempest/pgtempest/internal/host/tempfiles"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
)

// A classifier tells TRUNCATE from CREATE and DROP, although both make some files and remove as many.
// TRUNCATE makes its files first, and then removes older ones. So does a session that drops one table after
// it has created the next. But a new table takes two oids for its types, which leaves a gap in the files' numbers.
type classifier struct {
	events  []fileEvent
	nodes   []uint32 // of all new files, permanent ones too
	rounds  map[files.Slot]*round
	renewed []files.Slot // one for each file that was made again
}

type fileEvent struct {
	slot    files.Slot
	node    uint32
	created bool
}

// A round is the files that a session made in a row, and those that it then removed.
type round struct {
	opensTable  []bool // for each new file: the gap follows it
	newest      uint32
	removed     int  // and not counted yet
	removing    bool // the next new file begins a new round
	newestIsOut bool
}

// longestRound bounds the memory for a session that only ever creates.
const longestRound = 4096

// note reports whether a new file has the name of one that was just removed. Some builds of fasttruncate() empty a table so.
func (s *classifier) note(database uint32, op fileevents.Op, file tempfiles.Name) (emptied bool) {
	const justNow = 8 // events
	event := fileEvent{files.Slot{Database: database, Number: file.Slot}, file.Node, op == fileevents.Created}
	if event.created {
		recent := max(0, len(s.events)-justNow)
		if i := slices.Index(s.events[recent:], fileEvent{event.slot, event.node, false}); i >= 0 {
			s.events, s.renewed = slices.Delete(s.events, recent+i, recent+i+1), append(s.renewed, event.slot)
			return true
		}
		s.nodes = append(s.nodes, file.Node)
	}
	if file.Kind == tempfiles.Temp {
		s.events = append(s.events, event)
	}
	return false
}

// take counts the relations noted since the last time. Created may be negative:
// a file counts as created at once, and is taken back if it turns out to replace another.
func (s *classifier) take() map[files.Slot]pgstat.Churn {
	slices.Sort(s.nodes)
	counts, rounds := map[files.Slot]*pgstat.Churn{}, map[files.Slot]*round{}
	for _, event := range s.events {
		r := rounds[event.slot]
		if r == nil {
			r = cmp.Or(s.rounds[event.slot], &round{})
			rounds[event.slot], counts[event.slot] = r, &pgstat.Churn{}
		}
		if !event.created {
			r.removed, r.removing, r.newestIsOut = r.removed+1, true, r.newestIsOut || event.node == r.newest
			continue
		}
		count := counts[event.slot]
		if r.removing || len(r.opensTable) == longestRound {
			r.settle(count)
			*r = round{opensTable: r.opensTable[:0]}
		}
		count.Created++
		r.opensTable, r.newest = append(r.opensTable, s.gapFollows(event.node)), event.node
	}
	taken := make(map[files.Slot]pgstat.Churn, len(counts))
	for slot, r := range rounds {
		r.settle(counts[slot])
		taken[slot] = *counts[slot]
	}
	for _, slot := range s.renewed {
		taken[slot] = taken[slot].Plus(pgstat.Churn{Truncated: 1, Emptied: 1})
	}
	s.events, s.nodes, s.renewed, s.rounds = s.events[:0], s.nodes[:0], s.renewed[:0], rounds
	return taken
}

func (s *classifier) gapFollows(node uint32) bool {
	const typesOfATable = 2
	next, _ := slices.BinarySearch(s.nodes, node+1)
	return next < len(s.nodes) && s.nodes[next]-node > typesOfATable
}

func (r *round) settle(count *pgstat.Churn) {
	replaced := min(r.removed, len(r.opensTable))
	first := len(r.opensTable) - replaced
	// 1C indexes a table and then drops and creates the next, so the gap can follow any file. Large values leave one after the last.
	if replaced > 0 && (r.newestIsOut || slices.Contains(r.opensTable[first:first+max(1, replaced-1)], true)) {
		replaced, first = 0, 0
	}
	count.Created -= float64(replaced)
	count.Truncated += float64(replaced)
	count.Dropped += float64(r.removed - replaced)
	r.opensTable, r.removed = r.opensTable[:first], 0
}
