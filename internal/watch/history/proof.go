package history

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/output/proof"
)

// The proof is kept in the directory of a recording, and does not expire with it.
const proofName, proofFormat = "proof.json", 1

// Proof returns what all the recordings of the same server have counted. The recording may be nil.
func (r *Recording) Proof() proof.Ledger {
	if r == nil {
		return proof.Ledger{}
	}
	return proofOf(r.dir)
}

func proofOf(recording string) (merged proof.Ledger) {
	recording = filepath.Clean(recording)
	ours, oursKnown := storedSubject(recording)
	for _, dir := range append(subdirectories(filepath.Dir(recording)), recording) {
		// Older releases stored no subject, and kept the proof of local-5432-erp in local-5432.
		belongs := dir == recording || strings.HasPrefix(recording, dir+"-")
		theirs, known := storedSubject(dir)
		if known && oursKnown {
			belongs = ours.sameServer(theirs)
		}
		if belongs {
			stored, _ := readProof(dir) // a report does without
			merged.Merge(stored)
		}
	}
	return merged
}

func readProof(dir string) (proof.Ledger, error) {
	content, err := readRegular(filepath.Join(dir, proofName))
	if err != nil {
		return proof.Ledger{}, err
	}
	var stored ledger
	err = json.Unmarshal(content, &stored)
	if stored.Format > proofFormat {
		err = errNewer
	}
	if err != nil {
		return proof.Ledger{}, err
	}
	return loadLedger(stored), nil
}

// saveProof adds to what other programs have stored, and returns the sum.
func saveProof(dir *safedir.Dir, ours proof.Ledger) (proof.Ledger, error) {
	stored, err := readProof(dir.Handle())
	if errors.Is(err, errNewer) {
		return ours, err
	}
	ours.Merge(stored)
	if len(ours.Databases)+len(ours.Profiles) == 0 {
		return ours, nil
	}
	content, err := json.Marshal(storeLedger(ours))
	if err != nil {
		return ours, err
	}
	return ours, replace(dir, proofName, content)
}
