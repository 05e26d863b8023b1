package ui

import (
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// Through a pooler, the console's port is not the server's.
func TestEventsAreChosenByTheServerAndNotByItsPort(t *testing.T) {
	w := watchEvents{dir: state.Dir(t.TempDir() + "/state")}
	w.server.DataDir = "/srv/ours"
	for _, dataDir := range []string{"/srv/ours", "/srv/other"} {
		pgtest.Must(t, w.dir.Append(state.Event{Command: "watch", DataDir: dataDir, Port: 5432, Outcome: state.Done}))
	}
	if events := w.latest(); len(events) != 1 || events[0].DataDir != "/srv/ours" {
		t.Errorf("it shows %v", events)
	}
}
