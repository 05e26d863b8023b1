package scene

import (
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// All panes use this file to show values that are old or unknown.

// Panel draws a section in a box. An old value shows its age.
func Panel[T any](s *Scene, title string, section pgstat.Reading[T], width, height int,
	content func(value T, width, height int) draw.Block, noteIfFresh ...draw.Span,
) draw.Block {
	note := Age(s, section)
	if note == nil && !section.At.IsZero() {
		note = noteIfFresh
	}
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	return draw.Box(title, note, SectionBlock(section, innerWidth, innerHeight, content), width, height)
}

// SectionBlock draws a section's value. If the last reading failed, the value is
// grey and the reason is beneath it. If there is no value, there is only the reason.
func SectionBlock[T any](section pgstat.Reading[T], width, height int, content func(value T, width, height int) draw.Block) draw.Block {
	if section.At.IsZero() {
		return WhyUnknown(section, width)
	}
	block := content(section.Value, width, height)
	if section.Missing != nil {
		for i, line := range block {
			block[i] = line.Tint(draw.Faint)
		}
		if height > 1 {
			block = append(block.Fit(width, height-1), draw.Line{draw.Warn.Text(section.Missing.Text)})
		}
	}
	return block
}

// WhyUnknown stands in for a section that has no value.
func WhyUnknown[T any](section pgstat.Reading[T], width int) draw.Block {
	if section.Missing == nil {
		return draw.Faint.Block("reading…")
	}
	return draw.Faint.Wrap("unknown: "+section.Missing.Text, width)
}

// Age is the note for a value that is old or stale, and nil for a fresh one.
func Age[T any](s *Scene, section pgstat.Reading[T]) draw.Line {
	switch old := s.Now().Sub(section.At); {
	case section.At.IsZero():
	case section.Missing != nil:
		return draw.Line{draw.Warn.Text("stale " + units.Duration(old))}
	case old > max(3*s.Interval, 6*time.Second):
		return draw.Line{draw.Faint.Text(units.Duration(old) + " ago")}
	}
	return nil
}

// Figure writes a value of a section that may be stale, or not known.
func Figure[T any](section pgstat.Reading[T], text string) draw.Span {
	switch {
	case section.Known():
		return draw.Plain.Text(text)
	case !section.At.IsZero():
		return draw.Faint.Text(text)
	case section.Missing == nil:
		return draw.Faint.Text("…")
	}
	return draw.Faint.Text("?")
}

// Sentence makes a sentence of a clause.
func Sentence(clause string) string {
	if clause == "" {
		return ""
	}
	first, size := utf8.DecodeRuneInString(clause)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(clause[size:], ".") + "."
}

// Files is the [Figure] of a count of temp files, in RAM and on disk together.
func Files(files pgstat.Reading[pgstat.Split]) draw.Span {
	return Figure(files, units.Count(files.Value.Total()))
}

// Bytes is [Files] for their size.
func Bytes(bytes pgstat.Reading[pgstat.Split]) draw.Span {
	return Figure(bytes, units.Bytes(bytes.Value.Total()))
}

// EventLine shows something that the watch service has done.
func (s *Scene) EventLine(event state.Event) draw.Line {
	return draw.Line{draw.Amber.Text(event.At.In(s.Now().Location()).Format("Jan 2 15:04:05  ") + event.Title)}
}
