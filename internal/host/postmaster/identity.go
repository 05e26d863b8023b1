package postmaster

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path/filepath"
)

// An Identity tells a server from the others on its host, whatever its port. A copy has the same system
// identifier in another directory, and a cluster that was made anew has another identifier in the same one.
// A standby on another host can have both the same. A part that could not be read is zero.
type Identity struct {
	DataDir  string `json:"data_directory"` // as the server sees it, with no symbolic links
	SystemID uint64 `json:"system_identifier,string,omitempty"`
}

// IdentityOf reads the identity of a server from its data directory. The server need not run.
func IdentityOf(dataDir string) (Identity, error) {
	resolved, err := filepath.EvalSymlinks(dataDir)
	if err != nil {
		return Identity{DataDir: dataDir}, err
	}
	control, err := readControl(resolved)
	return Identity{resolved, control.SystemID}, err
}

// Identity also works for a server in another mount namespace.
func (p Process) Identity() Identity {
	control, _ := readControl(p.Proc("cwd")) // the identifier is then unknown
	return Identity{p.DataDir, control.SystemID}
}

// Key is twelve hexadecimal digits, for the names of files and units. It is stored, so it must never change.
func (i Identity) Key() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", i.SystemID, i.DataDir))
	return fmt.Sprintf("%x", sum[:6])
}

// Matches reports whether the two have a known part in common, and no known part that differs.
func (i Identity) Matches(other Identity) bool {
	dirsKnown := i.DataDir != "" && other.DataDir != ""
	idsKnown := i.SystemID != 0 && other.SystemID != 0
	sameDir := i.DataDir == other.DataDir || SameFile(i.DataDir, other.DataDir)
	return (dirsKnown || idsKnown) && (!dirsKnown || sameDir) && (!idsKnown || i.SystemID == other.SystemID)
}

// controlHeader is the start of pg_control, which is the same in every supported version.
type controlHeader struct {
	SystemID                       uint64
	Version, CatalogVersion, State uint32
}

func readControl(dataDir string) (header controlHeader, err error) {
	content, err := readSmallFile(dataDir + "/global/pg_control")
	if err == nil {
		_, err = binary.Decode([]byte(content), binary.NativeEndian, &header)
	}
	return header, err
}
