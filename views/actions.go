package views

import "github.com/pgtempest/pgtempest/views/internal/scene"

// What the program gives to a console.
type (
	Frame   = scene.Frame
	Actions = scene.Actions
	Replay  = scene.Replay
	Event   = scene.Event
)
