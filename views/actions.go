package views

import "github.com/pgtempest/pgtempest/views/internal/scene"

type (
	// Frame is what the program gives to a console to draw.
	Frame = scene.Frame
	// Actions are what keys may ask of the program.
	Actions = scene.Actions
	// Replay is the place in history that is shown.
	Replay = scene.Replay
	// Event is a moment of a recording that is worth going to.
	Event = scene.Event
)
