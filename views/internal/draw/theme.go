package draw

import (
	"io"
	"strings"

	"github.com/charmbracelet/lipgloss"
	"github.com/muesli/termenv"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// An Ink is what a piece of text means; a Theme decides how that looks.
type Ink uint8

// The inks.
const (
	Plain Ink = iota
	Strong
	Faint
	Frame
	Accent
	Selected
	Good
	Warn
	Bad
	Alarm
	// Row and ChosenRow look like Plain and Selected. They begin a row of a list, so that a click can find it.
	Row
	ChosenRow
	// The rest tell the layers of a chart apart.
	Green
	Amber
	Red
	Blue
	Violet
	inks
)

// A Theme turns blocks into what a terminal can show.
type Theme struct {
	codes [inks]string
	// fills are the patterns that tell chart layers apart when there is no colour.
	fills [inks]rune
	ascii bool
}

// NewTheme returns the theme for a terminal with 0, 16 or 256 colours. Its
// colours are mid-tones, which read on a dark background and a light one, so
// the terminal need not be asked which it has.
func NewTheme(colors int, ascii bool) *Theme {
	renderer := lipgloss.NewRenderer(io.Discard)
	renderer.SetColorProfile(termenv.ANSI) // the Ascii profile would also drop bold and reverse
	if colors >= 256 {
		renderer.SetColorProfile(termenv.ANSI256)
	}
	style := renderer.NewStyle()
	tone := func(of256, of16 string) lipgloss.Style {
		if colors == 0 || colors < 256 && of16 == "" {
			return style
		}
		return style.Foreground(lipgloss.CompleteColor{ANSI256: of256, ANSI: of16})
	}
	green, amber, red, blue := tone("35", "2"), tone("172", "3"), tone("197", "1"), tone("32", "6")

	t := &Theme{ascii: ascii}
	for ink, look := range [inks]lipgloss.Style{
		Plain: style, Strong: style.Bold(true), Faint: tone("244", ""), Frame: tone("60", ""),
		Accent: blue.Bold(true), Selected: blue.Reverse(true), Row: style, ChosenRow: blue.Reverse(true),
		Good: green, Warn: amber.Bold(true), Bad: red.Bold(true), Alarm: red.Reverse(true).Bold(true),
		Green: green, Amber: amber, Red: red, Blue: blue, Violet: tone("134", "5"),
	} {
		// Keep only the escape code: calling Lip Gloss for each span would cost more than the rest of a frame.
		t.codes[ink], _, _ = strings.Cut(look.Render("x"), "x")
	}
	if colors == 0 {
		t.fills = [inks]rune{Amber: '▒', Red: '▓', Blue: '▚', Violet: '░'}
	}
	return t
}

const reset = "\x1b[0m"

// Render writes the block as lines of text with colour codes, and no other escapes.
func (t *Theme) Render(block Block) string {
	var out strings.Builder
	for row, line := range block {
		if row == 0 {
			out.Grow(len(block) * line.Width() * 5 / 2)
		} else {
			out.WriteByte('\n')
		}
		current := ""
		for _, span := range line {
			code := t.codes[span.ink]
			if code != current && span.text != "" {
				if current != "" {
					out.WriteString(reset)
				}
				out.WriteString(code)
				current = code
			}
			t.write(&out, span)
		}
		if current != "" {
			out.WriteString(reset)
		}
	}
	return out.String()
}

func (t *Theme) write(out *strings.Builder, span Span) {
	if span.printable && !t.ascii && t.fills[span.ink] == 0 {
		out.WriteString(span.text)
		return
	}
	for _, r := range span.text {
		safe, width := plain.Cell(r)
		if (safe == '█' || safe == '■') && t.fills[span.ink] != 0 {
			safe = t.fills[span.ink]
		}
		if !t.ascii || safe <= '~' {
			out.WriteRune(safe)
		} else if replacement, ok := asciiGlyphs[safe]; ok {
			out.WriteRune(replacement)
		} else {
			out.WriteString(strings.Repeat("?", width))
		}
	}
}

var asciiGlyphs = func() map[rune]rune {
	glyphs := map[rune]rune{}
	replacements := []rune("++++-|__..:=##=-.:%x~>*+x^v<>-!#")
	for i, glyph := range []rune("╭╮╰╯─│▁▂▃▄▅▆▇█━╸░▒▓▚…▸●✓✗↑↓←→·▲■") {
		glyphs[glyph] = replacements[i]
	}
	return glyphs
}()
