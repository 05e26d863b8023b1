package list

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

// A Filter narrows a list to the rows that have all the typed words, or that match the text as a regular expression.
type Filter struct {
	text    *input.Field // nil until it is first edited
	editing bool

	compiled string
	whole    *regexp.Regexp
	words    []*regexp.Regexp
}

// Field is nil unless the filter is being typed.
func (f *Filter) Field() *input.Field {
	if f.editing {
		return f.text
	}
	return nil
}

// Filtered reports whether any text has been typed.
func (f *Filter) Filtered() bool { return f.text != nil && strings.TrimSpace(f.text.Value()) != "" }

// Matches takes the cells of a row. Case never matters.
func (f *Filter) Matches(cells ...string) bool {
	if !f.Filtered() {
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
func (f *Filter) filterKeys() []input.Binding {
	edit := func() {
		f.editing = true
		if f.text == nil {
			f.text = input.NewField("")
		}
	}
	return []input.Binding{
		input.Bind("enter", "keep filter", func() { f.editing = false }).OnlyIf(f.editing),
		input.Bind("esc", "clear filter", func() { *f = Filter{} }).OnlyIf(f.editing || f.Filtered()).HintIf(f.editing),
		input.Bind("/", "filter", edit).OnlyIf(!f.editing),
	}
}

// WithFilterKeys gives the keys of a list with this filter. While it is being typed, only its own keys work.
func (f *Filter) WithFilterKeys(list ...input.Binding) []input.Binding {
	if f.editing {
		return f.filterKeys()
	}
	return append(f.filterKeys(), list...)
}

// render takes no line if there is no filter.
func (f *Filter) render(width int) draw.Block {
	switch {
	case f.editing:
		return draw.Block{append(draw.Line{draw.Accent.Text("/ ")}, f.text.Render(width-2)...)}
	case f.Filtered():
		return draw.Block{{draw.Accent.Text("/ "), draw.Plain.Text(f.text.Value()), draw.Faint.Text("  (Esc clears it)")}}
	}
	return nil
}
