package ui

import (
	"bytes"
	"os"
	"time"
)

const pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"

// A pasteGuard ends a paste whose end was lost. Bubble Tea would take all later keys for more of it.
// It is a file, so that Bubble Tea can stop reading from it.
type pasteGuard struct {
	*os.File
	pasted   int       // bytes so far; zero outside a paste
	lastPart time.Time // of the paste
	tail     []byte    // of the last read, since a mark can be split
}

func (g *pasteGuard) Read(p []byte) (int, error) {
	room := p
	if g.pasted > 0 {
		room = p[:len(p)-len(pasteEnd)]
	}
	n, err := g.File.Read(room)
	return copy(p, g.filter(p[:n], time.Now())), err
}

// filter does not end a paste on a pause alone: on a slow line, the rest of it would then be taken for keys.
func (g *pasteGuard) filter(input []byte, now time.Time) []byte {
	const pause, longestPaste, ctrlC = 200 * time.Millisecond, 64 << 10, 3
	seen, before := append(g.tail, input...), g.pasted //nolint:gocritic // tail is replaced below
	g.tail = bytes.Clone(seen[max(0, len(seen)-len(pasteEnd)+1):])
	start, end := bytes.LastIndex(seen, []byte(pasteStart)), bytes.LastIndex(seen, []byte(pasteEnd))
	switch {
	case end > start:
		g.pasted = 0
		if before > longestPaste {
			return seen[end:]
		}
		return input
	case before == 0 && start < 0:
		return input
	case before > 0 && bytes.IndexByte(input, ctrlC) >= 0:
		g.pasted = 0
		return append([]byte(pasteEnd), ctrlC)
	case before > 0 && len(input) == 1 && now.Sub(g.lastPart) >= pause:
		g.pasted = 0
		return append([]byte(pasteEnd), input...)
	}
	g.pasted += len(input)
	if len(input) > 1 {
		g.lastPart = now
	}
	if before > longestPaste { // far more than any field takes
		return nil
	}
	return input
}
