package protection

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/pgtempest/pgtempest/internal/host/lease"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Lock gives one RAM disk to one watch, for as long as that renews it. Its file
// holds the disk's [Protection]. No other account can open the file, or take the lock.
type Lock struct {
	file    *os.File
	written Protection
}

// OpenLock opens the lock of the RAM disk at mountPath. It does not take it.
func OpenLock(stateDir state.Dir, mountPath string) (*Lock, error) {
	return openLock(stateDir, mountPath, os.O_RDWR|os.O_CREATE)
}

func openLock(stateDir state.Dir, mountPath string, flag int) (*Lock, error) {
	file, err := safedir.OpenFile(string(stateDir), fmt.Sprintf("protection-%.8x", sha256.Sum256([]byte(mountPath))), flag, 0o600)
	if err != nil {
		return nil, err
	}
	return &Lock{file: file}, nil
}

// Take takes or renews the lock for a few seconds. It fails with [lease.ErrTaken] if another watch has it.
func (l *Lock) Take() error { return lease.Take(l.file, lease.Term) }

// Close gives the lock up.
func (l *Lock) Close() { l.file.Close() }

// Read returns what was last published, by any watch. It is zero if nothing was.
func (l *Lock) Read() (p Protection) {
	const longest = 64 << 10
	if json.NewDecoder(io.NewSectionReader(l.file, 0, longest)).Decode(&p) != nil {
		return Protection{}
	}
	return p
}

// Publish writes over the old text, which needs no free space. Read ignores what is left of that.
// If it fails, the next call tries again.
func (l *Lock) Publish(p Protection) {
	if p != l.written && json.NewEncoder(io.NewOffsetWriter(l.file, 0)).Encode(p) == nil {
		l.written = p
	}
}
