package views

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func (l *sessionList) box(title string, width, height int) draw.Block {
	if l.order != 0 {
		title += ", by " + sessionOrders[l.order].name
	}
	section := l.Snapshot.Sessions
	if owners := l.Snapshot.Ownership; section.Known() && owners.Known() && owners.At.Before(section.At) {
		section.At = owners.At
	}
	return panel(l.scene, title, section, width, height, l.table)
}

func (l *sessionList) table(_ []pgstat.Session, width, height int) draw.Block {
	// A narrow table has room for one count, which must be the one that it is sorted by.
	filesFrom, onDiskFrom, spillFrom := 0, 90, 120
	switch sessionOrders[l.order].name {
	case "files on disk":
		filesFrom, onDiskFrom = onDiskFrom, 0
	case "spill":
		filesFrom, spillFrom = onDiskFrom, 0
	}
	table := draw.Table{Width: width - 1, Columns: []draw.Column{
		{Title: "PID", Width: 7, Right: true},
		{Title: "USER", Width: min(max(width/11, 8), 16)},
		{Title: "DATABASE", Width: 12, From: 130},
		{Title: "APPLICATION", Width: 16, From: 110},
		{Title: "STATE", Width: min(max(width/10, 10), 14)},
		{Title: "WAIT", Width: 18, From: 150},
		{Title: "FILES", Width: min(max(width/11, 6), 9), Right: true, From: filesFrom},
		{Title: "ON DISK", Width: 8, Right: true, From: onDiskFrom},
		{Title: "SIZE", Width: 8, Right: true},
		{Title: "SPILL", Width: 9, Right: true, From: spillFrom},
		{Title: "LAST STATEMENT", From: 60},
	}}
	var content draw.Block
	if l.editing {
		content = append(content, append(draw.Line{draw.Accent.Text("/ ")}, l.filter.render(width-2)...))
	} else if len(l.filter.text) > 0 {
		content = append(content, draw.Line{draw.Accent.Text("/ "), draw.Plain.Text(l.filter.String())})
	}
	content = append(content, pick(table.Heading(), false, width))

	rows, chosen := l.rows()
	room := max(height-len(content)-1, 0)
	l.list.page = room
	l.list.reveal(chosen, room)
	l.list.top = max(0, min(l.list.top, len(rows)-room))
	shown := rows[min(l.list.top, len(rows)):min(l.list.top+room, len(rows))]
	for i, session := range shown {
		content = append(content, pick(l.row(table, session), l.list.top+i == chosen, width))
	}
	return append(content, l.remainder(len(rows)-len(shown), len(rows) == 0))
}

func (l *sessionList) row(table draw.Table, s *pgstat.Session) draw.Line {
	held := func(text string) draw.Span {
		if !s.TempKnown {
			return draw.Faint.Text("?")
		}
		return draw.Plain.Text(text)
	}
	return table.Row(
		draw.Plain.Text(strconv.Itoa(int(s.PID))), draw.Plain.Text(s.User), draw.Plain.Text(s.Database), draw.Plain.Text(s.Application),
		l.state(s), classOf(pgstat.Wait{Type: s.WaitType}).ink.Text(s.WaitEvent),
		held(units.Count(s.TempFiles.Total())), held(units.Count(s.TempFiles.OnDisk)), held(units.Bytes(s.TempBytes.Total())),
		figure(l.Snapshot.Spills, units.Bytes(s.SpillBytes)),
		draw.Faint.Text(strings.Join(strings.Fields(cmp.Or(s.Statement, s.Kind)), " ")),
	)
}

func (s *scene) state(session *pgstat.Session) draw.Span {
	var lasted string
	if since := s.now().Sub(session.StateSince); since >= time.Second && !session.StateSince.IsZero() {
		lasted = " " + units.Duration(since)
	}
	switch {
	case session.State == "":
		return draw.Faint.Text("?")
	case session.State == "active":
		return draw.Green.Text("active" + lasted)
	case strings.HasPrefix(session.State, "idle in"):
		return draw.Amber.Text("in tx" + lasted)
	}
	return draw.Plain.Text(session.State + lasted)
}

// remainder accounts for what the rows leave out.
func (l *sessionList) remainder(hidden int, none bool) draw.Line {
	var notes []string
	switch hidden += l.Omitted; {
	case none && len(l.filter.text) > 0:
		notes = append(notes, "no session matches")
	case none:
		notes = append(notes, "no sessions")
	case hidden > 0:
		notes = append(notes, "and "+units.Count(int64(hidden))+" more")
	}
	owners := l.Snapshot.Ownership.Value
	if owners.Leftover.Files > 0 {
		notes = append(notes, units.Bytes(owners.Leftover.Bytes)+" left by dead sessions")
	}
	if owners.Unknown.Files > 0 {
		notes = append(notes, units.Bytes(owners.Unknown.Bytes)+" of unknown owner")
	}
	return draw.Line{draw.Faint.Text(" " + strings.Join(notes, "; "))}
}
