package history

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/pgstat"
)

// The proof is kept in the directory of the whole cluster's recording, and does not expire with it.
const proofName, proofFormat = "proof.json", 1

// A ProofKeeper counts a server's work before and after setup, and keeps that across restarts.
// Like a [Recorder], it never waits for the disk.
type ProofKeeper struct {
	dir  string
	save chan struct{}
	done chan struct{}

	mu             sync.Mutex
	ledger         proof.Ledger
	saved          time.Time
	loaded, closed bool
}

// KeepProof starts a keeper for the server of an address, whichever database that names.
func KeepProof(stateDir string, address connect.Address) *ProofKeeper {
	address.Database = ""
	k := &ProofKeeper{dir: Dir(stateDir, address), save: make(chan struct{}, 1), done: make(chan struct{}), saved: time.Now()}
	go k.run()
	return k
}

func (k *ProofKeeper) run() {
	defer crash.Guard()
	defer close(k.done)
	k.load()
	for range k.save {
		if k.load() {
			_ = k.write() // the recorder reports a directory that cannot be written
		}
	}
}

// load reports false for a file that must not be replaced.
func (k *ProofKeeper) load() bool {
	stored, err := readProof(k.dir)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ledger.Merge(stored)
	k.loaded = true
	return !errors.Is(err, errNewer)
}

func (k *ProofKeeper) write() error {
	ledger := k.Ledger()
	if len(ledger.Databases)+len(ledger.Profiles) == 0 {
		return nil
	}
	content, err := json.Marshal(storeLedger(ledger))
	if err != nil {
		return err
	}
	dir, err := openPrivate(k.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return renameio.WriteFile(filepath.Join(dir.Handle(), proofName), content, 0o600, renameio.WithTempDir(dir.Handle()))
}

func readProof(dir string) (proof.Ledger, error) {
	path := filepath.Join(dir, proofName)
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return proof.Ledger{}, err
	}
	file, err := os.Open(path)
	if err != nil {
		return proof.Ledger{}, err
	}
	defer file.Close()
	var stored ledger
	err = json.NewDecoder(io.LimitReader(file, largestSegment)).Decode(&stored)
	if stored.Format > proofFormat {
		err = errNewer
	}
	if err != nil {
		return proof.Ledger{}, err
	}
	return loadLedger(stored), nil
}

// ProofOf returns what is stored for the server of a recording. It is empty if nothing is.
func ProofOf(recording string) (ledger proof.Ledger) {
	recording = filepath.Clean(recording)
	for _, dir := range append(subdirectories(filepath.Dir(recording)), recording) {
		if dir == recording || strings.HasPrefix(recording, dir+"-") {
			stored, _ := readProof(dir) // a report does without
			ledger.Merge(stored)
		}
	}
	return ledger
}

// Add counts a snapshot.
func (k *ProofKeeper) Add(s *pgstat.Snapshot) {
	const saveEvery = 30 * time.Second
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.loaded && k.ledger.Add(s) && time.Since(k.saved) >= saveEvery {
		k.saveSoon()
	}
}

// AddProfile keeps a profile.
func (k *ProofKeeper) AddProfile(p proof.Profile) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ledger.Merge(proof.Ledger{Profiles: []proof.Profile{p}})
	k.saveSoon()
}

func (k *ProofKeeper) saveSoon() {
	if k.saved = time.Now(); !k.closed && len(k.save) == 0 {
		k.save <- struct{}{}
	}
}

// Ledger returns a copy of what is counted so far.
func (k *ProofKeeper) Ledger() proof.Ledger {
	k.mu.Lock()
	defer k.mu.Unlock()
	return proof.Ledger{Databases: slices.Clone(k.ledger.Databases), Profiles: slices.Clone(k.ledger.Profiles)}
}

// Close saves. It may be called only once.
func (k *ProofKeeper) Close() {
	k.mu.Lock()
	k.saveSoon()
	k.closed = true
	close(k.save)
	k.mu.Unlock()
	select {
	case <-k.done:
	case <-time.After(closeTimeout):
	}
}
