package views

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

type sessionsPane struct{ *sessionList }

func (sessionsPane) title() string { return "Sessions" }
func (p sessionsPane) render(width, height int) draw.Block {
	return p.titled("Sessions", width, height)
}

// A sessionList is shared by the overview and the Sessions pane.
type sessionList struct {
	*scene
	*List[sessionRow, rowID]
	grouping  int
	openGroup *string // the group whose sessions are shown, if any
}

func newSessionList(s *scene) *sessionList {
	l := &sessionList{scene: s}
	l.List = newList(l.source, sessionRow.id)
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
		columns = append(numbersOf(sortColumns), countColumn, groupings[grouping].sessionColumn)
	}
	var orders []Order[sessionRow]
	for _, c := range columns {
		orders = append(orders, Order[sessionRow]{Name: c.name(), Compare: c.compare})
	}
	l.SetOrders(orders)
}

func (l *sessionList) source() []sessionRow {
	sessions, by := l.Snapshot.Sessions.Value, groupings[l.grouping]
	rows := make([]sessionRow, 0, len(sessions))
	for i := range sessions {
		if s := &sessions[i]; l.shows(s) {
			rows = append(rows, sessionRow{Session: s})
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
	if l.openGroup != nil && groupings[l.grouping].of(s) != *l.openGroup {
		return false
	}
	return !l.filtered() ||
		l.matches(strconv.Itoa(int(s.PID)), s.User, s.Database, s.Application, s.Client, s.State, s.WaitType, s.WaitEvent, s.Kind, s.Statement)
}

func (l *sessionList) bindings() []binding {
	withSession := func(do func(pgstat.Session)) func() { return l.WithChosen(func(row sessionRow) { do(*row.Session) }) }
	totals := l.showsTotals()
	keys := []binding{
		l.MoveKeys("choose").inHelpOnly(),
		bind("esc", "back to the totals", func() { l.group(l.grouping, nil) }).onlyIf(l.openGroup != nil),
		bind("enter", "its sessions", l.WithChosen(func(row sessionRow) { l.group(l.grouping, &row.group) })).onlyIf(totals),
		bind("enter", "details", withSession(func(s pgstat.Session) { l.open(newSessionPage(l.scene, s)) })).onlyIf(!totals),
		l.SortKey(), l.ReverseKey(),
		bind("b", "totals", func() { l.group((l.grouping+1)%len(groupings), nil) }),
	}
	if !totals {
		keys = append(keys, bind("y", "copy the statement", withSession(l.copyStatement)).inHelpOnly())
		keys = append(keys, signalBindings(l.scene, withSession)...)
	}
	return l.withFilterKeys(keys...)
}

func (l *sessionList) copyStatement(session pgstat.Session) {
	wholeStatement(l.scene, session, func(text string, _ error) { l.copy(text) })
}

// wholeStatement fetches a statement's full text. If it cannot, done gets the start that the snapshot has.
func wholeStatement(s *scene, session pgstat.Session, done func(string, error)) {
	known := cmp.Or(session.Statement, session.Kind)
	if s.do.Statement == nil {
		done(known, nil)
		return
	}
	s.do.Statement(session, func(text string, err error) { done(cmp.Or(text, known), err) })
}

func signalBindings(s *scene, withSession func(func(pgstat.Session)) func()) []binding {
	type signaller func(provision.Target, context.Context, int32, time.Time) (*provision.Plan, error)
	signal := func(key, does string, plan signaller) binding {
		return s.changeBinding(key, does, withSession(func(session pgstat.Session) {
			s.propose(func(ctx context.Context, target provision.Target) (*provision.Plan, error) {
				return plan(target, ctx, session.PID, session.Started)
			})
		}))
	}
	return []binding{signal("K", "terminate", provision.Target.PlanTerminate), signal("C", "cancel", provision.Target.PlanCancel)}
}
