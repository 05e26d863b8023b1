package views

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/views/internal/draw"
)

// A filter narrows a list to the rows that have all the typed words, or that match the text as a regular expression.
type filter struct {
	text    *field // nil until it is first edited
	editing bool

	compiled string
	whole    *regexp.Regexp
	words    []*regexp.Regexp
}

// field is nil unless the filter is being typed.
func (f *filter) field() *field {
	if f.editing {
		return f.text
	}
	return nil
}

// filtered reports whether any text has been typed.
func (f *filter) filtered() bool { return f.text != nil && strings.TrimSpace(f.text.Value()) != "" }

// matches takes the cells of a row. Case never matters.
func (f *filter) matches(cells ...string) bool {
	if !f.filtered() {
		return true
	}
	if text := strings.TrimSpace(f.text.Value()); text != f.compiled {
		f.compiled = text
		f.whole, f.words = pattern(text), nil
		for word := range strings.FieldsSeq(text) {
			f.words = append(f.words, pattern(word))
		}
	}
	found := func(p *regexp.Regexp) bool { return slices.ContainsFunc(cells, p.MatchString) }
	return !slices.ContainsFunc(f.words, func(word *regexp.Regexp) bool { return !found(word) }) || len(f.words) > 1 && found(f.whole)
}

// pattern matches the text as it is too, so that count(*) and a half-typed expression work.
func pattern(text string) *regexp.Regexp {
	literal := "(?i)" + regexp.QuoteMeta(strings.ToValidUTF8(text, "?"))
	if both, err := regexp.Compile(literal + "|" + text); err == nil {
		return both
	}
	return regexp.MustCompile(literal)
}

// filterKeys go before the list's own, which they override while there is a filter.
func (f *filter) filterKeys() []binding {
	edit := func() {
		f.editing = true
		if f.text == nil {
			f.text = newField("")
		}
	}
	return []binding{
		bind("enter", "keep filter", func() { f.editing = false }).onlyIf(f.editing),
		bind("esc", "clear filter", func() { *f = filter{} }).onlyIf(f.editing || f.filtered()).hintIf(f.editing),
		bind("/", "filter", edit).onlyIf(!f.editing),
	}
}

// withFilterKeys gives the keys of a list with this filter. While it is being typed, only its own keys work.
func (f *filter) withFilterKeys(list ...binding) []binding {
	if f.editing {
		return f.filterKeys()
	}
	return append(f.filterKeys(), list...)
}

// render takes no line if there is no filter.
func (f *filter) render(width int) draw.Block {
	switch {
	case f.editing:
		return draw.Block{append(draw.Line{draw.Accent.Text("/ ")}, f.text.render(width-2)...)}
	case f.filtered():
		return draw.Block{{draw.Accent.Text("/ "), draw.Plain.Text(f.text.Value()), draw.Faint.Text("  (Esc clears it)")}}
	}
	return nil
}
