//go:build profile

package cpuprofile

import "github.com/pgtempest/pgtempest/internal/host/symbols"

// CauseOf classifies a stack that something else has sampled and named.
func CauseOf(kernel, user []string) Cause {
	var frames []symbols.Frame
	for _, name := range user {
		frames = append(frames, symbols.Frame{Function: name})
	}
	counted.all = Counts{}
	counted.add(kernel, frames)
	return counted.all.Shares().Largest()
}

var counted = newTally()
