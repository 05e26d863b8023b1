package views

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// A sessionRow is one session, or the total of a group of them.
type sessionRow struct {
	*pgstat.Session
	group string
	count int // of the group; zero for a session
	// mayBeLargest is set if its files are not known, and those of no known owner are more than any row has.
	mayBeLargest bool
	spillRate    float64
}

// A sessionColumn is all that the list knows about one of its columns.
type sessionColumn struct {
	title string
	width int
	// need orders the columns for a table that has no room for all: the lowest stay.
	need    int
	compare func(a, b sessionRow) int // in the first direction that the sort key gives
	cell    func(s *scene.Scene, row sessionRow, width int) draw.Span
	number  bool                 // so it has a total
	text    func(session) string // if it is a name
}

func textColumn(title string, width, need int, of func(*pgstat.Session) string) *sessionColumn {
	return &sessionColumn{
		title: title, width: width, need: need, text: of,
		compare: func(a, b sessionRow) int { return cmp.Compare(of(a.Session), of(b.Session)) },
		cell: func(_ *scene.Scene, row sessionRow, width int) draw.Span {
			return draw.Plain.Text(draw.Shorten(of(row.Session), width))
		},
	}
}

// numberColumn sorts the largest first. Of also tells if the value is known. A total that lacks some sessions reads ">26%".
func numberColumn(title string, width, need int, format func(float64) string, of func(session) (float64, bool)) *sessionColumn {
	return &sessionColumn{
		title: title, width: width, need: need, number: true,
		compare: func(a, b sessionRow) int {
			x, _ := of(a.Session)
			y, _ := of(b.Session)
			return cmp.Compare(y, x)
		},
		cell: func(_ *scene.Scene, row sessionRow, _ int) draw.Span {
			switch value, known := of(row.Session); {
			case known:
				return draw.Plain.Text(format(value))
			case row.count > 0 && value > 0:
				return draw.Faint.Text(">" + format(value))
			}
			return draw.Faint.Text("?")
		},
	}
}

// suspectsFirst sorts the rows that may be the largest before all others.
func suspectsFirst(c *sessionColumn) *sessionColumn {
	bySize := c.compare
	c.compare = func(a, b sessionRow) int {
		if a.mayBeLargest != b.mayBeLargest {
			return draw.If(a.mayBeLargest, -1, 1)
		}
		return bySize(a, b)
	}
	return c
}

type session = *pgstat.Session

var (
	pidColumn = &sessionColumn{
		title: "PID", width: 7, compare: func(a, b sessionRow) int { return cmp.Compare(a.PID, b.PID) },
		cell: func(_ *scene.Scene, row sessionRow, _ int) draw.Span {
			return draw.Plain.Text(strconv.Itoa(int(row.PID)))
		},
	}
	roleColumn        = textColumn("ROLE", 8, 2, func(s session) string { return s.User })
	databaseColumn    = textColumn("DATABASE", 8, 9, func(s session) string { return s.Database })
	applicationColumn = textColumn("APPLICATION", 12, 5, func(s session) string { return s.Application })
	clientColumn      = textColumn("CLIENT", 15, 12, func(s session) string { return s.Client })
	stateColumn       = &sessionColumn{
		title: "STATE", width: 10, need: 3,
		compare: func(a, b sessionRow) int {
			return cmp.Or(cmp.Compare(a.State, b.State), a.StateSince.Compare(b.StateSince))
		},
		cell: func(s *scene.Scene, row sessionRow, _ int) draw.Span { return stateCell(s, row.Session) },
	}
	waitColumn = &sessionColumn{
		title: "WAIT", width: 13, need: 10,
		compare: func(a, b sessionRow) int { return cmp.Compare(b.WaitType+b.WaitEvent, a.WaitType+a.WaitEvent) },
		cell: func(_ *scene.Scene, row sessionRow, _ int) draw.Span {
			return classOf(pgstat.Wait{Type: row.WaitType}).Ink.Text(row.WaitEvent)
		},
	}
	sizeColumn = suspectsFirst(numberColumn("SIZE", 8, 1, size, func(s session) (float64, bool) {
		return float64(s.TempBytes.Total()), s.TempKnown
	}))
	filesColumn = numberColumn("FILES", 6, 8, scene.Whole,
		func(s session) (float64, bool) { return float64(s.TempFiles.Total()), s.TempKnown })
	onDiskColumn = numberColumn("ON DISK", 7, 13, scene.Whole,
		func(s session) (float64, bool) { return float64(s.TempFiles.OnDisk), s.TempKnown })
	churnColumn  = numberColumn("CHURN/S", 7, 4, scene.Whole, func(s session) (float64, bool) { return s.Churn.PerSecond(), s.ChurnKnown })
	memoryColumn = numberColumn("MEMORY", 8, 6, size, func(s session) (float64, bool) { return float64(s.MemoryBytes), s.MemoryKnown })
	cpuColumn    = numberColumn("CPU", 4, 7, units.Percent, func(s session) (float64, bool) { return s.CPU.PerSecond, s.CPU.Known })
	spillColumn  = &sessionColumn{
		title: "SPILLED", width: 8, need: 14, number: true,
		compare: func(a, b sessionRow) int { return cmp.Compare(b.SpillBytes, a.SpillBytes) },
		cell: func(s *scene.Scene, row sessionRow, _ int) draw.Span {
			return scene.Figure(s.Snapshot.Spills, units.Bytes(row.SpillBytes))
		},
	}
	spillRateColumn = &sessionColumn{
		title: "SPILL/S", width: 8, need: 11, number: true, compare: func(a, b sessionRow) int { return cmp.Compare(b.spillRate, a.spillRate) },
		cell: func(s *scene.Scene, row sessionRow, _ int) draw.Span {
			return scene.Figure(s.Snapshot.Spilling, size(row.spillRate))
		},
	}
	countColumn = &sessionColumn{
		title: "SESSIONS", width: 8, number: true, compare: func(a, b sessionRow) int { return cmp.Compare(b.count, a.count) },
		cell: func(_ *scene.Scene, row sessionRow, _ int) draw.Span {
			return draw.Plain.Text(units.Count(int64(row.count)))
		},
	}
	statementColumn = &sessionColumn{title: "LAST STATEMENT", cell: func(_ *scene.Scene, row sessionRow, _ int) draw.Span {
		return draw.Faint.Text(strings.Join(strings.Fields(cmp.Or(row.Statement, row.Kind)), " "))
	}}

	// sessionColumns are in the order of the screen, and sortColumns in that of the sort key.
	sessionColumns = []*sessionColumn{
		pidColumn, roleColumn, databaseColumn, applicationColumn, clientColumn, stateColumn, waitColumn,
		filesColumn, onDiskColumn, sizeColumn, churnColumn, spillRateColumn, spillColumn, memoryColumn, cpuColumn,
	}
	sortColumns = []*sessionColumn{
		sizeColumn, filesColumn, onDiskColumn, churnColumn, memoryColumn, cpuColumn, spillRateColumn, spillColumn,
		stateColumn, waitColumn, applicationColumn, roleColumn, databaseColumn, clientColumn, pidColumn,
	}
)

// groupings are the names by which sessions can be totalled. The first is none.
var groupings = []*sessionColumn{nil, applicationColumn, roleColumn, clientColumn, databaseColumn}

func (c *sessionColumn) name() string { return strings.TrimSuffix(strings.ToLower(c.title), "/s") }

// totals gives a row for each group. Its other figures are those of its first session, and are not shown.
func (c *sessionColumn) totals(rows []sessionRow) (groups []sessionRow) {
	places := map[string]int{}
	for _, row := range rows {
		name := c.text(row.Session)
		i, seen := places[name]
		if !seen {
			first := sessionRow{Session: new(*row.Session), group: name, count: 1, spillRate: row.spillRate}
			places[name], groups = len(groups), append(groups, first)
			continue
		}
		t := &groups[i]
		t.count++
		t.TempFiles, t.TempBytes = plus(t.TempFiles, row.TempFiles), plus(t.TempBytes, row.TempBytes)
		t.Churn.Created, t.Churn.Truncated = t.Churn.Created+row.Churn.Created, t.Churn.Truncated+row.Churn.Truncated
		t.SpillBytes, t.spillRate = t.SpillBytes+row.SpillBytes, t.spillRate+row.spillRate
		t.MemoryBytes += row.MemoryBytes
		t.CPU.PerSecond += row.CPU.PerSecond
		t.TempKnown, t.ChurnKnown = t.TempKnown && row.TempKnown, t.ChurnKnown && row.ChurnKnown
		t.MemoryKnown, t.CPU.Known = t.MemoryKnown && row.MemoryKnown, t.CPU.Known && row.CPU.Known
	}
	return groups
}

func plus(a, b pgstat.Split) pgstat.Split {
	return pgstat.Split{InRAM: a.InRAM + b.InRAM, OnDisk: a.OnDisk + b.OnDisk}
}

func numbersOf(columns []*sessionColumn) []*sessionColumn {
	return slices.DeleteFunc(slices.Clone(columns), func(c *sessionColumn) bool { return !c.number })
}
