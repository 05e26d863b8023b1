package input

import (
	"slices"
	"unicode/utf8"

	"github.com/charmbracelet/bubbles/cursor"
	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/internal/text/noquery"
	"github.com/pgtempest/pgtempest/views/internal/draw"
)

func init() { noquery.Done() }

// A Field is one line of text that is being edited.
type Field struct {
	textinput.Model
	// Proposed text is replaced by what is typed. An editing key, such as End, keeps it.
	Proposed bool
}

// NewField returns a field with the cursor at the end of its text.
func NewField(text string) *Field {
	f := &Field{Model: textinput.New()}
	f.CharLimit = 4096
	f.KeyMap.Paste.SetEnabled(false) // it would run xclip or the like, as root
	f.Cursor.SetMode(cursor.CursorStatic)
	f.Focus()
	f.SetValue(text)
	return f
}

// editingKeys go to a field. Other keys that are not characters go to the pane.
var editingKeys = []tea.KeyType{
	tea.KeyLeft, tea.KeyRight, tea.KeyCtrlLeft, tea.KeyCtrlRight, tea.KeyHome, tea.KeyEnd, tea.KeyBackspace, tea.KeyDelete,
	tea.KeyCtrlA, tea.KeyCtrlB, tea.KeyCtrlD, tea.KeyCtrlE, tea.KeyCtrlF, tea.KeyCtrlH, tea.KeyCtrlK, tea.KeyCtrlU, tea.KeyCtrlW,
}

// Press reports whether the field took the key.
func (f *Field) Press(name string) bool {
	i := slices.IndexFunc(editingKeys, func(k tea.KeyType) bool { return k.String() == name })
	if i >= 0 {
		f.Proposed = false
		f.Model, _ = f.Update(tea.KeyMsg{Type: editingKeys[i]})
		return true
	}
	if utf8.RuneCountInString(name) != 1 {
		return false
	}
	f.Insert(name)
	return true
}

// Insert types text at the cursor.
func (f *Field) Insert(text string) {
	if f.Proposed {
		f.Proposed = false
		f.Reset()
	}
	f.Model, _ = f.Update(tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune(text), Paste: true})
}

// Render keeps the cursor in sight. It replaces the library's View, whose text the theme could not make safe.
func (f *Field) Render(width int) draw.Line {
	text, at := []rune(f.Value()), f.Position()
	before, under, after := text[max(0, at-max(width, 0)):at], " ", ""
	if at < len(text) {
		under, after = string(text[at]), string(text[at+1:])
	}
	for len(before) > 0 && (draw.Line{draw.Plain.Text(string(before))}).Width() > width-2 {
		before = before[1:]
	}
	if f.Proposed {
		return draw.Line{draw.Selected.Text(string(before) + under)}
	}
	return draw.Line{draw.Strong.Text(string(before)), draw.Selected.Text(under), draw.Strong.Text(after)}
}
