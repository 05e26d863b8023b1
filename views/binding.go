package views

import "github.com/charmbracelet/bubbles/key"

// A binding is some keys and what they do. The hints in the footer and the help are both drawn from the bindings.
type binding struct {
	key.Binding
	noHint    bool // it is shown only in the help
	notInHelp bool
	run       func(pressed string)
}

func bindKeys(label, does string, run func(pressed string), keys ...string) binding {
	return binding{Binding: key.NewBinding(key.WithKeys(keys...), key.WithHelp(label, does)), run: run}
}

func bind(name, does string, run func()) binding {
	label := name
	if name == " " {
		label = "space"
	}
	return bindKeys(label, does, func(string) { run() }, name)
}

// onlyIf disables a binding unless ok. A disabled binding does nothing, and is shown nowhere.
func (b binding) onlyIf(ok bool) binding {
	b.SetEnabled(ok && b.Enabled())
	return b
}

// hintIf keeps a binding out of the footer unless ok.
func (b binding) hintIf(ok bool) binding {
	b.noHint = b.noHint || !ok
	return b
}

func (b binding) inHelpOnly() binding { return b.hintIf(false) }
