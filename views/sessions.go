package views

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

type sessionsPane struct{ *sessionList }

func (sessionsPane) title() string                         { return "Sessions" }
func (p sessionsPane) render(width, height int) draw.Block { return p.box("Sessions", width, height) }

// A sessionList is shared by the overview and the Sessions pane.
type sessionList struct {
	*scene
	order   int
	filter  field
	editing bool
	list    scroller
	// chosen follows one session as the order changes. Until a key moves it, the first is chosen.
	chosen int32
}

type sessionOrder struct {
	name    string
	compare func(a, b *pgstat.Session) int
}

var sessionOrders = []sessionOrder{
	{"size", func(a, b *pgstat.Session) int { return cmp.Compare(b.TempBytes.Total(), a.TempBytes.Total()) }},
	{"files", func(a, b *pgstat.Session) int { return cmp.Compare(b.TempFiles.Total(), a.TempFiles.Total()) }},
	{"files on disk", func(a, b *pgstat.Session) int { return cmp.Compare(b.TempFiles.OnDisk, a.TempFiles.OnDisk) }},
	{"spill", func(a, b *pgstat.Session) int { return cmp.Compare(b.SpillBytes, a.SpillBytes) }},
	{"state", func(a, b *pgstat.Session) int {
		return cmp.Or(cmp.Compare(a.State, b.State), a.StateSince.Compare(b.StateSince))
	}},
	{"pid", func(a, b *pgstat.Session) int { return cmp.Compare(a.PID, b.PID) }},
}

func (l *sessionList) rows() (rows []*pgstat.Session, chosen int) {
	words := strings.Fields(strings.ToLower(l.filter.String()))
	for i := range l.Snapshot.Sessions.Value {
		if session := &l.Snapshot.Sessions.Value[i]; len(words) == 0 || matches(session, words) {
			rows = append(rows, session)
		}
	}
	slices.SortStableFunc(rows, sessionOrders[l.order].compare)
	if l.order == 0 && len(rows) > 0 && l.Snapshot.Ownership.Value.Unknown.Bytes > rows[0].TempBytes.Total() {
		// The largest holder is among those that cannot be told apart.
		unsure := slices.DeleteFunc(slices.Clone(rows), func(s *pgstat.Session) bool { return s.TempKnown })
		rows = slices.Concat(unsure, slices.DeleteFunc(rows, func(s *pgstat.Session) bool { return !s.TempKnown }))
	}
	return rows, max(0, slices.IndexFunc(rows, func(s *pgstat.Session) bool { return s.PID == l.chosen }))
}

func matches(s *pgstat.Session, words []string) bool {
	text := strings.ToLower(strings.Join([]string{
		strconv.Itoa(int(s.PID)), s.User, s.Database, s.Application, s.State, s.WaitType, s.WaitEvent, s.Kind, s.Statement,
	}, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func (l *sessionList) field() *field {
	if l.editing {
		return &l.filter
	}
	return nil
}

func (l *sessionList) bindings() []binding {
	clearFilter := bind("esc", "clear filter", func() { l.filter, l.editing = field{}, false })
	if l.editing {
		return []binding{bind("enter", "keep filter", func() { l.editing = false }), clearFilter}
	}
	withChosen := func(do func(pgstat.Session)) func() {
		return func() {
			if rows, chosen := l.rows(); len(rows) > 0 {
				do(*rows[chosen])
			}
		}
	}
	move := moves("choose a session", l.list.page, func(by int) {
		if rows, chosen := l.rows(); len(rows) > 0 {
			l.chosen = rows[max(0, min(chosen+by, len(rows)-1))].PID
		}
	})
	clearFilter.quiet = len(l.filter.text) == 0
	return append([]binding{
		move.inHelpOnly(),
		bind("enter", "details", withChosen(func(s pgstat.Session) { l.open(newSessionDetail(l.scene, s)) })),
		bind("/", "filter", func() { l.editing = true }),
		clearFilter,
		bind("s", "sort", func() { l.order, l.chosen = (l.order+1)%len(sessionOrders), 0 }),
		bind("y", "copy the statement", withChosen(func(s pgstat.Session) { l.copyStatement(s) })).inHelpOnly(),
	}, signalBindings(l.scene, withChosen)...)
}

func (s *scene) copyStatement(session pgstat.Session) {
	s.wholeStatement(session, func(text string, _ error) { s.copy(text) })
}

// wholeStatement falls back on the part that the snapshot has.
func (s *scene) wholeStatement(session pgstat.Session, done func(string, error)) {
	known := cmp.Or(session.Statement, session.Kind)
	if s.do.Statement == nil {
		done(known, nil)
		return
	}
	s.do.Statement(session, func(text string, err error) { done(cmp.Or(text, known), err) })
}

func signalBindings(s *scene, withSession func(func(pgstat.Session)) func()) []binding {
	type planner func(provision.Target, context.Context, int32, time.Time) (*provision.Plan, error)
	signal := func(key, does string, plan planner) binding {
		b := bind(key, does, withSession(func(session pgstat.Session) {
			s.propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
				return plan(target, ctx, session.PID, session.Started)
			})
		}))
		b.quiet = s.do.Plan == nil
		return b
	}
	return []binding{signal("C", "cancel", provision.Target.PlanCancel), signal("K", "terminate", provision.Target.PlanTerminate)}
}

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
		{Title: "USER", Width: min(max(width/8, 7), 16)},
		{Title: "DATABASE", Width: 12, From: 130},
		{Title: "APPLICATION", Width: 16, From: 110},
		{Title: "STATE", Width: min(max(width/6, 11), 16)},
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
