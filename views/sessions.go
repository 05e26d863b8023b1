package views

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

type sessionsPane struct{ *sessionList }

func (sessionsPane) Title() string { return "Sessions" }
func (p sessionsPane) Render(width, height int) draw.Block {
	return p.titled("Sessions", width, height)
}

// A sessionList is shared by the overview and the Sessions pane.
type sessionList struct {
	*scene.Scene
	*list.List[sessionRow, rowID]
	grouping  int
	openGroup *string // the group whose sessions are shown, if any
	filled    map[*sessionColumn]bool
}

func newSessionList(s *scene.Scene) *sessionList {
	l := &sessionList{Scene: s, filled: map[*sessionColumn]bool{}}
	l.List = list.New(l.source, sessionRow.id)
	l.group(0, nil)
	return l
}

type rowID struct {
	pid   int32
	group string
}

func (r sessionRow) id() rowID {
	if r.count > 0 {
		return rowID{-1, r.group}
	}
	return rowID{pid: r.PID}
}

func (l *sessionList) showsTotals() bool { return l.grouping > 0 && l.openGroup == nil }

// group totals the sessions in one of the ways of groupings, or shows those of one group.
func (l *sessionList) group(grouping int, open *string) {
	l.grouping, l.openGroup = grouping, open
	columns := sortColumns
	if l.showsTotals() {
		columns = append(numbersOf(sortColumns), countColumn, groupings[grouping])
	}
	var orders []list.Order[sessionRow]
	for _, c := range columns {
		orders = append(orders, list.Order[sessionRow]{Name: c.name(), Compare: c.compare})
	}
	l.SetOrders(orders)
}

func (l *sessionList) source() []sessionRow {
	sessions, by := l.Snapshot.Sessions.Value, groupings[l.grouping]
	rows := make([]sessionRow, 0, len(sessions))
	for i := range sessions {
		if s := &sessions[i]; l.shows(s) {
			rows = append(rows, sessionRow{Session: s, spillRate: l.Snapshot.Spilling.Value.ByPID[s.PID]})
		}
	}
	if l.showsTotals() {
		rows = by.totals(rows)
	}
	unowned := l.Snapshot.Ownership.Value.Unknown.Bytes
	if !l.Reversed && !slices.ContainsFunc(rows, func(r sessionRow) bool { return r.TempBytes.Total() >= unowned }) {
		for i := range rows {
			rows[i].mayBeLargest = !rows[i].TempKnown
		}
	}
	return rows
}

func (l *sessionList) shows(s *pgstat.Session) bool {
	if l.openGroup != nil && groupings[l.grouping].text(s) != *l.openGroup {
		return false
	}
	return !l.Filtered() ||
		l.Matches(strconv.Itoa(int(s.PID)), s.User, s.Database, s.Application, s.Client, s.State, s.WaitType, s.WaitEvent, s.Kind, s.Statement)
}

func (l *sessionList) Bindings() []input.Binding {
	withSession := func(do func(pgstat.Session)) func() { return l.WithChosen(func(row sessionRow) { do(*row.Session) }) }
	totals := l.showsTotals()
	keys := []input.Binding{
		l.MoveKeys("choose").InHelpOnly(),
		input.Bind("esc", "back to the totals", func() { l.group(l.grouping, nil) }).OnlyIf(l.openGroup != nil),
		input.Bind("enter", "its sessions", l.WithChosen(func(row sessionRow) { l.group(l.grouping, &row.group) })).OnlyIf(totals),
		input.Bind("enter", "details", withSession(func(s pgstat.Session) { l.Open(newSessionPage(l.Scene, s)) })).OnlyIf(!totals),
		l.SortKey(), l.ReverseKey(),
		input.Bind("b", "totals", func() { l.group((l.grouping+1)%len(groupings), nil) }),
	}
	if !totals {
		keys = append(keys, input.Bind("y", "copy the statement", withSession(l.copyStatement)).InHelpOnly())
		keys = append(keys, signalBindings(l.Scene, withSession)...)
	}
	return l.WithFilterKeys(keys...)
}

func (l *sessionList) copyStatement(session pgstat.Session) {
	wholeStatement(l.Scene, session, func(text string, _ error) { l.Copy(text) })
}

// wholeStatement fetches a statement's full text. If it cannot, done gets the start that the snapshot has.
func wholeStatement(s *scene.Scene, session pgstat.Session, done func(string, error)) {
	known := cmp.Or(session.Statement, session.Kind)
	if s.Do.Statement == nil {
		done(known, nil)
		return
	}
	s.Do.Statement(session, func(text string, err error) { done(cmp.Or(text, known), err) })
}

func signalBindings(s *scene.Scene, withSession func(func(pgstat.Session)) func()) []input.Binding {
	type signaller func(context.Context, provision.Target, fix.Session) (*provision.Plan, error)
	signal := func(key, does string, plan signaller) input.Binding {
		return s.ChangeBinding(key, does, withSession(func(session pgstat.Session) {
			s.Propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
				return plan(ctx, target, fix.Session{PID: session.PID, Started: session.Started, Named: true})
			})
		}))
	}
	return []input.Binding{
		signal("K", "terminate", fix.PlanEndSession), signal("C", "cancel", fix.PlanCancelStatement),
	}
}
