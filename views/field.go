package views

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

// A field is one line of text that is being edited.
type field struct {
	textinput.Model
	// proposed text is replaced by what is typed. An editing key, such as End, keeps it.
	proposed bool
}

func newField(text string) *field {
	f := &field{Model: textinput.New()}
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

// press reports whether the field took the key.
func (f *field) press(name string) bool {
	if i := slices.IndexFunc(editingKeys, func(k tea.KeyType) bool { return k.String() == name }); i >= 0 {
		f.proposed = false
		f.Model, _ = f.Update(tea.KeyMsg{Type: editingKeys[i]})
		return true
	}
	if utf8.RuneCountInString(name) != 1 {
		return false
	}
	f.insert(name)
	return true
}

func (f *field) insert(text string) {
	if f.proposed {
		f.proposed = false
		f.Reset()
	}
	f.Model, _ = f.Update(tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune(text), Paste: true})
}

// render keeps the cursor in sight. It replaces the library's View, whose text the theme could not make safe.
func (f *field) render(width int) draw.Line {
	text, at := []rune(f.Value()), f.Position()
	before, under, after := text[max(0, at-max(width, 0)):at], " ", ""
	if at < len(text) {
		under, after = string(text[at]), string(text[at+1:])
	}
	for len(before) > 0 && (draw.Line{draw.Plain.Text(string(before))}).Width() > width-2 {
		before = before[1:]
	}
	if f.proposed {
		return draw.Line{draw.Selected.Text(string(before) + under)}
	}
	return draw.Line{draw.Strong.Text(string(before)), draw.Selected.Text(under), draw.Strong.Text(after)}
}
