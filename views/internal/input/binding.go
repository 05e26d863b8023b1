// Package input has what takes keys: bindings, and a field of text.
package input

import "github.com/charmbracelet/bubbles/key"

// A Binding is some keys and what they do. The hints in the footer and the help are both drawn from the bindings.
type Binding struct {
	key.Binding
	NoHint    bool // it is shown only in the help
	NotInHelp bool
	Run       func(pressed string)
}

// BindKeys binds several keys under one label. Run is told which was pressed.
func BindKeys(label, does string, run func(pressed string), keys ...string) Binding {
	return Binding{Binding: key.NewBinding(key.WithKeys(keys...), key.WithHelp(label, does)), Run: run}
}

// Bind binds one key, named as Bubble Tea names it.
func Bind(name, does string, run func()) Binding {
	label := name
	if name == " " {
		label = "space"
	}
	return BindKeys(label, does, func(string) { run() }, name)
}

// OnlyIf disables a binding unless ok. A disabled binding does nothing, and is shown nowhere.
func (b Binding) OnlyIf(ok bool) Binding {
	b.SetEnabled(ok && b.Enabled())
	return b
}

// HintIf keeps a binding out of the footer unless ok.
func (b Binding) HintIf(ok bool) Binding {
	b.NoHint = b.NoHint || !ok
	return b
}

// InHelpOnly keeps a binding out of the footer.
func (b Binding) InHelpOnly() Binding { return b.HintIf(false) }
