package protection

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/lease"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// EveryServer stands for a data directory in the mark of a watch that was given no server.
const EveryServer = ""

// A Marker shows other processes that a watch follows a server. It needs no setup record.
// The server is known by its data directory alone, which may be empty during a rebuild.
type Marker struct{ file *os.File }

// Mark returns a marker, which counts only while it is renewed.
func Mark(stateDir state.Dir, dataDir string) (*Marker, error) {
	dir, err := safedir.MakeAll(string(stateDir))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	file, err := dir.OpenFile(markName(dataDir), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return &Marker{file}, nil
}

// Renew makes [Protected] true for a while.
func (m *Marker) Renew(term time.Duration) error { return lease.Share(m.file, term) }

// Close takes the mark away.
func (m *Marker) Close() { m.file.Close() }

// Protected reports whether a watch was just seen to follow the server in dataDir.
// It is false for an account that may not look.
func Protected(stateDir state.Dir, dataDir string) bool {
	return slices.ContainsFunc([]string{dataDir, EveryServer}, func(server string) bool {
		file, err := safedir.OpenFile(string(stateDir), markName(server), os.O_RDONLY, 0)
		if err != nil {
			return false
		}
		defer file.Close()
		return lease.Held(file)
	})
}

func markName(dataDir string) string {
	return fmt.Sprintf("protection-server-%.8x", sha256.Sum256([]byte(dataDir)))
}
