package views

import (
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// This file draws the lines above and below the pane.

func (c *Console) header(width int) draw.Line {
	s := c.scene
	left := draw.Line{draw.Accent.Text(" pgtempest  ")}
	if s.Now().IsZero() {
		return left
	}
	if s.ShowsAll() {
		left = append(left, draw.Strong.Text("cluster"), draw.Plain.Text(" "+s.Snapshot.Address+"  "))
	} else {
		left = append(left, draw.Strong.Text(s.Snapshot.Focus), draw.Plain.Text("@"+s.Snapshot.Address+"  "))
	}
	if server := s.Snapshot.Server; !server.At.IsZero() {
		about := server.Value.String()
		if s.Do.Replay != nil && width < 100 { // the date needs the room
			about = strings.TrimPrefix(about, "PostgreSQL ")
		}
		left = append(left, draw.Faint.Text(about))
	}
	clock, mode := s.Now().Format(time.TimeOnly), draw.Faint.Text("every "+s.Interval.String())
	switch {
	case s.Do.Replay != nil:
		clock, mode = s.Now().Format(time.DateTime), draw.Warn.Text("replay")
	case s.Paused:
		mode = draw.Warn.Text("paused")
	case s.Do.Plan == nil && c.tabLabels(width).Width()+len(readOnly) > width:
		mode = draw.Faint.Text(strings.TrimSpace(readOnly))
	}
	return draw.Spread(left, draw.Line{draw.Plain.Text(" " + clock + "  "), mode, draw.Gap(1)}, width)
}

// readOnly stands after the tabs, or in the header if they leave no room.
const readOnly = "  read-only"

func (c *Console) tabBar(width int) draw.Line {
	bar := c.tabLabels(width)
	s := c.scene
	if s.Do.Plan == nil && s.Do.Replay == nil && bar.Width()+len(readOnly) <= width {
		bar = append(bar, draw.Faint.Text(readOnly))
	}
	return bar
}

// tabLabels gives up the gaps, then the longest title, and then all but the current one, until the tabs fit.
func (c *Console) tabLabels(width int) (bar draw.Line) {
	for squeeze := range 4 {
		bar = nil
		for _, i := range c.tabs() {
			title := c.panes[i].Title()
			_, isProfile := c.panes[i].(*profilePane)
			switch {
			case squeeze == 0:
				title += " "
			case squeeze == 3 && i != c.current:
				title = ""
			case squeeze >= 2 && isProfile:
				title = "CPU"
			}
			if i == c.current {
				bar = append(bar, draw.Selected.Textf("▸%d ", i+1), draw.Selected.Text(title))
			} else {
				bar = append(bar, draw.Faint.Textf(" %d ", i+1), draw.Plain.Text(title))
			}
		}
		if bar.Width() <= width {
			break
		}
	}
	return bar
}

// banner shows the most important problem, or that there is none. A long one gets a second line.
func (c *Console) banner(width int) draw.Block {
	s := c.scene
	twoLines := func(block draw.Block) draw.Block { return block[:min(len(block), 2)] }
	alarm := func(text string) draw.Block {
		block := twoLines(draw.Alarm.Wrap(text, width, draw.Alarm.Text(" ! ")))
		for i, line := range block {
			block[i] = line.Fit(width).Tint(draw.Alarm)
		}
		return block
	}
	calm := draw.Line{draw.Good.Text(" ✓"), draw.Faint.Text(" No findings.")}
	switch lock := catalogLock(s); {
	case s.Snapshot.Server.Missing != nil:
		return alarm("Reconnecting: " + s.Snapshot.Server.Missing.Text)
	case lock != "":
		return alarm(lock)
	case len(s.Findings) > 0 && diagnose.Worst(s.Findings).Severity == diagnose.Critical:
		return alarm(s.Headline(diagnose.Worst(s.Findings)))
	case len(s.Findings) > 0:
		worst, pointer := diagnose.Worst(s.Findings), draw.Line{draw.Faint.Text(" press 5 ")}
		block := twoLines(severityInk(worst.Severity).Wrap(s.Headline(worst), width, draw.Gap(1), severityMark(worst.Severity), draw.Gap(1)))
		if last := &block[len(block)-1]; last.Width()+pointer.Width() <= width {
			*last = draw.Spread(*last, pointer, width)
		}
		return block
	case !s.Snapshot.Server.Known():
		calm = draw.Line{draw.Faint.Text(" Connecting…")}
	case !s.Snapshot.TempFiles.Known() || !s.Snapshot.Waits.Known():
		calm = draw.Line{draw.Faint.Text(" No findings in what can be read.")}
	case s.AnythingUnchecked():
		calm = draw.Line{draw.Faint.Text(" No findings, but not everything was checked: press 5.")}
	}
	return draw.Block{calm}
}

// catalogLock describes a lock that keeps everybody out of a database that is shown, if there is one.
func catalogLock(s *scene.Scene) string {
	for _, d := range append([]*pgstat.Database{s.Snapshot.Focused()}, diagnose.Stalled(&s.Snapshot)...) {
		if d.CatalogLock != nil {
			return s.InDatabase(d.Name, diagnose.ExplainLock(&s.Snapshot, d))
		}
	}
	return ""
}

// footer keeps help and quit in sight, and fits as many other hints as it can.
func (c *Console) footer(width int) draw.Line {
	if c.scene.Notice != (draw.Span{}) {
		return draw.Line{draw.Gap(1), c.scene.Notice}
	}
	keys := c.bindings()
	if c.focusedField() != nil {
		keys = c.front().Bindings() // the field would take the global keys as text
	} else if c.scene.Do.Replay != nil && c.overlay == nil {
		keys = slices.Concat(c.globalBindings(), c.front().Bindings())
	}
	if c.scene.Opened != "" && c.focusedField() == nil {
		// The way back must not be crowded out.
		if i := slices.IndexFunc(c.bindings(), isEscape); i >= 0 {
			keys = slices.Insert(keys, 0, c.bindings()[i])
		}
	}
	var hints, always draw.Line
	seen := map[string]bool{}
	const alwaysWidth = len(" ? help  q quit ")
	for _, b := range keys {
		if !b.Enabled() {
			continue
		}
		help := b.Help()
		hint := draw.Line{draw.Accent.Text(" " + help.Key), draw.Faint.Text(" " + help.Desc + " ")}
		switch {
		case b.NoHint || seen[help.Key]:
		case help.Key == "?" || help.Key == "q":
			always = append(always, hint...)
		case hints.Width()+hint.Width() <= width-alwaysWidth:
			hints = append(hints, hint...)
		}
		seen[help.Key] = true
	}
	return draw.Spread(hints, always, width)
}

func isEscape(b input.Binding) bool { return b.Enabled() && b.Help().Key == "esc" }

func severityLook(severity diagnose.Severity) (ink draw.Ink, glyph string) {
	switch severity {
	case diagnose.Critical:
		return draw.Bad, "!"
	case diagnose.Warning:
		return draw.Warn, "▲"
	}
	return draw.Plain, "i"
}

func severityMark(severity diagnose.Severity) draw.Span {
	ink, glyph := severityLook(severity)
	return ink.Text(glyph)
}

func severityInk(severity diagnose.Severity) draw.Ink { return severityMark(severity).Ink() }
