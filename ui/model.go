package ui

import (
	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/views"
)

// A model is what the live console and replay have in common: the panes, the
// keys and the size of the window. Only Update touches the panes, so they need no lock.
type model struct {
	console       *views.Console
	width, height int
	// queued holds the commands for the actions that the panes took during this update.
	queued []tea.Cmd
}

func (m *model) queue(cmds ...tea.Cmd) { m.queued = append(m.queued, cmds...) }

func (m *model) quit()            { m.queue(tea.Quit) }
func (m *model) copy(text string) { m.queue(copyToClipboard(text)) }

func (m *model) setMouse(on bool) { m.queue(func() tea.Msg { return mouseMsg(on) }) }

// update handles the messages that both have, and returns the queued commands.
func (m *model) update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.KeyMsg:
		m.press(msg)
	case tea.MouseMsg:
		m.point(msg)
	case reply:
		m.queue(msg.deliver())
	}
	cmds := m.queued
	m.queued = nil
	return tea.Batch(cmds...)
}

func (m *model) point(mouse tea.MouseMsg) {
	switch {
	case mouse.Action != tea.MouseActionPress:
	case mouse.Button == tea.MouseButtonLeft:
		m.console.Click(mouse.X, mouse.Y)
	case mouse.Button == tea.MouseButtonWheelUp:
		m.console.Scroll(mouse.X, mouse.Y, -1)
	case mouse.Button == tea.MouseButtonWheelDown:
		m.console.Scroll(mouse.X, mouse.Y, 1)
	}
}

func (m *model) press(key tea.KeyMsg) {
	// Over a slow line, Esc and the next key arrive together and look like Alt.
	if key.Alt {
		m.console.Press("esc")
		key.Alt = false
	}
	switch {
	case key.Paste:
		m.console.Paste(string(key.Runes))
	case key.Type == tea.KeyRunes:
		for _, r := range key.Runes {
			m.console.Press(string(r))
		}
	case key.Type == tea.KeyCtrlJ:
		m.console.Press("enter")
	default:
		m.console.Press(key.String())
	}
}

// View implements tea.Model.
func (m *model) View() string { return m.console.Render(m.width, m.height) }
