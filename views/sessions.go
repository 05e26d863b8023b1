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

func (sessionsPane) title() string                         { return "Sessions" }
func (p sessionsPane) render(width, height int) draw.Block { return p.box("Sessions", width, height) }

// A sessionList is shared by the overview and the Sessions pane.
type sessionList struct {
	*scene
	order    *sessionColumn
	reversed bool
	grouping int
	// openGroup is the group whose sessions are shown, if any.
	openGroup *string
	filter    filter
	list      scroller
	// chosen survives a change of order. Zero means the first row.
	chosen rowID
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

// orders are the columns that the list can be sorted by now.
func (l *sessionList) orders() []*sessionColumn {
	if l.showsTotals() {
		return append(numbersOf(sortColumns), countColumn, groupings[l.grouping].sessionColumn)
	}
	return sortColumns
}

func (l *sessionList) rows() (rows []sessionRow, chosen int) {
	rows = make([]sessionRow, 0, len(l.Snapshot.Sessions.Value))
	by := groupings[l.grouping]
	for i := range l.Snapshot.Sessions.Value {
		if session := &l.Snapshot.Sessions.Value[i]; (!l.filter.active() || l.matches(session)) && (l.openGroup == nil || by.of(session) == *l.openGroup) {
			rows = append(rows, sessionRow{Session: session})
		}
	}
	if l.showsTotals() {
		rows = by.totals(rows)
	}
	if slices.SortStableFunc(rows, l.order.compare); l.reversed {
		slices.Reverse(rows)
	} else if l.order == sizeColumn && len(rows) > 0 && l.Snapshot.Ownership.Value.Unknown.Bytes > rows[0].TempBytes.Total() {
		// The largest holder may be a session whose files are not known, so those go first.
		unsure := slices.DeleteFunc(slices.Clone(rows), func(s sessionRow) bool { return s.TempKnown })
		rows = slices.Concat(unsure, slices.DeleteFunc(rows, func(s sessionRow) bool { return !s.TempKnown }))
	}
	return rows, max(0, slices.IndexFunc(rows, func(row sessionRow) bool { return row.id() == l.chosen }))
}

func (l *sessionList) matches(s *pgstat.Session) bool {
	return l.filter.matches(strconv.Itoa(int(s.PID)), s.User, s.Database, s.Application, s.Client, s.State, s.WaitType, s.WaitEvent, s.Kind, s.Statement)
}

func (l *sessionList) field() *field { return l.filter.field() }

func (l *sessionList) bindings() []binding {
	withRow := func(do func(sessionRow)) func() {
		return func() {
			if rows, chosen := l.rows(); len(rows) > 0 {
				do(rows[chosen])
			}
		}
	}
	withSession := func(do func(pgstat.Session)) func() { return withRow(func(row sessionRow) { do(*row.Session) }) }
	move := moves("choose", l.list.page, func(by int) {
		if rows, chosen := l.rows(); len(rows) > 0 {
			l.chosen = rows[within(chosen+by, len(rows))].id()
		}
	})
	totals := l.showsTotals()
	keys := []binding{
		move.inHelpOnly(),
		bind("esc", "back to the totals", l.rearrange(func() { l.openGroup = nil })).onlyIf(l.openGroup != nil),
		bind("enter", "its sessions", withRow(func(row sessionRow) { l.rearrange(func() { l.openGroup = &row.group })() })).onlyIf(totals),
		bind("enter", "details", withSession(func(s pgstat.Session) { l.open(newSessionPage(l.scene, s)) })).onlyIf(!totals),
		bind("s", "sort", l.rearrange(func() {
			orders := l.orders()
			l.order, l.reversed = orders[(slices.Index(orders, l.order)+1)%len(orders)], false
		})),
		bind("S", "reverse the order", l.rearrange(func() { l.reversed = !l.reversed })).inHelpOnly(),
		bind("b", "totals", l.rearrange(func() { l.grouping, l.openGroup = (l.grouping+1)%len(groupings), nil })),
	}
	if !totals {
		keys = append(keys, bind("y", "copy the statement", withSession(l.copyStatement)).inHelpOnly().onlyIf(l.do.Copy != nil))
		keys = append(keys, signalBindings(l.scene, withSession)...)
	}
	return l.filter.over(keys...)
}

// rearrange returns what makes a change, and then shows the top of the list.
func (l *sessionList) rearrange(change func()) func() {
	return func() {
		if change(); !slices.Contains(l.orders(), l.order) {
			l.order, l.reversed = sizeColumn, false
		}
		l.chosen = rowID{}
	}
}

func (s *scene) copyStatement(session pgstat.Session) {
	s.wholeStatement(session, func(text string, _ error) { s.copy(text) })
}

// wholeStatement fetches a statement's full text. If it cannot, done gets the start that the snapshot has.
func (s *scene) wholeStatement(session pgstat.Session, done func(string, error)) {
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
