package views

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A sessionDetail is one session as it was when it was opened.
type sessionDetail struct {
	*scene
	session   pgstat.Session
	facts     [][2]string
	statement string
	problem   error
	text      scroller
}

func newSessionDetail(s *scene, session pgstat.Session) *sessionDetail {
	d := &sessionDetail{scene: s, session: session, statement: session.Statement}
	since := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return "for " + units.Duration(s.now().Sub(t))
	}
	tables, spill := "unknown", "unknown"
	if session.TempKnown {
		tables = fmt.Sprintf("%s (%s) in RAM, %s (%s) on disk",
			units.Plural(session.TempFiles.InRAM, "file"), units.Bytes(session.TempBytes.InRAM),
			units.Plural(session.TempFiles.OnDisk, "file"), units.Bytes(session.TempBytes.OnDisk))
	}
	if s.Snapshot.Spills.Known() {
		spill = units.Bytes(session.SpillBytes)
	}
	d.facts = [][2]string{
		{"role", session.User}, {"database", session.Database}, {"application", session.Application},
		{"connected", since(session.Started)}, {"transaction", since(session.Transaction)},
		{"state", strings.TrimSpace(session.State + " " + since(session.StateSince))},
		{"waits on", strings.TrimSpace(session.WaitType + " " + session.WaitEvent)},
		{"temp tables", tables}, {"spills", spill},
	}
	if session.TempFiles.OnDisk > 0 && len(s.Snapshot.RAMDisks.Value) > 0 {
		d.facts = append(d.facts, [2]string{"why on disk", s.whyOnDisk(&session)})
	}
	s.wholeStatement(session, func(text string, err error) { d.statement, d.problem = text, err })
	return d
}

func (d *sessionDetail) title() string { return fmt.Sprint("Session ", d.session.PID) }

func (d *sessionDetail) bindings() []binding {
	withSession := func(do func(pgstat.Session)) func() { return func() { do(d.session) } }
	return slices.Concat(
		[]binding{back(d.scene), d.text.binding(), bind("y", "copy", func() { d.copy(d.statement) })},
		signalBindings(d.scene, withSession))
}

func (d *sessionDetail) render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.Inside(width, height)
	var content draw.Block
	for _, fact := range d.facts {
		content = append(content, labelled(fact[0], fact[1], innerWidth)...)
	}
	content = append(append(content, nil), draw.Strong.Wrap(d.statement, innerWidth)...)
	if d.problem != nil {
		content = append(content, draw.Faint.Wrap("That may be only its start: "+d.problem.Error(), innerWidth)...)
	}
	content = d.text.window(content, innerHeight)
	return draw.Box(d.title(), d.text.note(), content, width, height)
}
