package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
)

// A Setup is what was asked for on one server, and what undo may remove. It is
// known by its Location, the one thing that pg_upgrade leaves as it was.
type Setup struct {
	Name      string     `json:"name"` // of the tablespace
	Location  string     `json:"location"`
	DataDir   string     `json:"data_directory"`
	SystemID  uint64     `json:"system_identifier,omitempty,string"` // zero in older records
	ServerUID int        `json:"server_uid"`
	Port      uint16     `json:"port,omitempty"`             // zero in the oldest records
	SocketDir string     `json:"socket_directory,omitempty"` // empty in older records
	Roles     []string   `json:"roles"`
	NoGuard   bool       `json:"no_guard"`
	Databases []Database `json:"databases"`

	// NoService is set if the operator declined the service.
	NoService bool `json:"no_service,omitempty"`
	// ServiceAdded is set if setup installed the service, so that undo removes it.
	ServiceAdded bool `json:"service_added,omitempty"`

	// OwnedFrom is the topmost of the location and its parents that setup made
	// or took over. If the location was only borrowed, Borrowed is how it was.
	OwnedFrom string             `json:"owned_from,omitempty"`
	Borrowed  *safedir.Ownership `json:"borrowed,omitempty"`
	// BorrowedLabel is the SELinux label that it had, if setup changed that.
	BorrowedLabel string `json:"borrowed_label,omitempty"`
	// MovedFrom is a former location that setup has yet to remove.
	MovedFrom string `json:"moved_from,omitempty"`
	// FormerSetting is what temp_tablespaces held before.
	FormerSetting string `json:"former_setting,omitempty"`
	// Logins may have sessions that still send temp tables to the tablespace.
	Logins []Login `json:"logins,omitempty"`

	// Unfinished is set while a run is under way, and stays if it was interrupted.
	Unfinished *Run `json:"unfinished,omitempty"`
}

// A Database is one that has a RAM disk.
type Database struct {
	Name      string `json:"name"`
	MountPath string `json:"mount_path"`
	Size      int64  `json:"size_bytes"`
	Inodes    int64  `json:"inodes"`
	// MayGrow is set if the size was a default. One that the operator gave is a limit.
	MayGrow bool `json:"may_grow,omitempty"`
}

// A Login is whom ALTER ROLE or ALTER DATABASE gave the tablespace. An empty name means all.
type Login struct {
	Database string `json:"database"`
	Role     string `json:"role"`
	// Until is when the setting was first seen to be gone.
	Until time.Time `json:"until,omitzero"`
}

// A Command is one that can stop on the way, and be run again.
type Command string

// The commands.
const (
	SetupCommand Command = "setup"
	UndoCommand  Command = "undo"
)

// A Run is how far a command has come.
type Run struct {
	Command Command `json:"command"`
	Step    string  `json:"step"`            // the id of the last one that it began
	Title   string  `json:"title,omitempty"` // of that step; empty in older records
	// Only is the database of an undo that leaves the others.
	Only string `json:"only,omitempty"`
}

func (r Run) String() string {
	return fmt.Sprintf("%s stopped at the step %q", r.Command, cmp.Or(r.Title, r.Step))
}

// ErrDamaged is a record that cannot be understood.
var ErrDamaged = errors.New("is damaged: move it away, and setup will take over what it described")

type storedSetup struct {
	Format int `json:"format"`
	Setup
}

func (s Setup) fileName() string {
	sum := sha256.Sum256([]byte(s.Location))
	return fmt.Sprintf("setup-%x.json", sum[:8])
}

// Setups reads every stored setup. A directory that does not exist has none.
func (d Dir) Setups() ([]Setup, error) {
	dir, err := d.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Names()
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	var setups []Setup
	for _, name := range names {
		if ok, _ := filepath.Match("setup-*.json", name); !ok { // the pattern is constant
			continue
		}
		switch setup, err := readSetup(dir, name); {
		case err == nil:
			setups = append(setups, setup)
		case !errors.Is(err, fs.ErrNotExist): // an undo may just have ended
			return nil, err
		}
	}
	return setups, nil
}

func readSetup(dir *safedir.Dir, name string) (Setup, error) {
	file, err := openFile(dir, name, os.O_RDONLY, 0)
	if err != nil {
		return Setup{}, err
	}
	defer file.Close()
	var stored storedSetup
	err = json.NewDecoder(file).Decode(&stored)
	switch {
	case stored.Format > formatWithBytes:
		return Setup{}, fmt.Errorf("%s was written by a newer pgtempest: use that version", file.Name())
	case err != nil || stored.Format < format || !filepath.IsAbs(stored.Location):
		return Setup{}, fmt.Errorf("%s %w", file.Name(), ErrDamaged)
	}
	return stored.withNames(unescapeBytes), nil
}

// Save stores a setup, durably. The caller holds the lock.
func (d Dir) Save(setup Setup) error {
	stored := storedSetup{format, setup.withNames(escapeBytes)}
	if !reflect.DeepEqual(stored.Setup, setup) {
		stored.Format = formatWithBytes
	}
	content, err := json.MarshalIndent(stored, "", "  ")
	if err != nil {
		return err
	}
	return d.write(setup.fileName(), append(content, '\n'), 0o644)
}

// Forget removes a stored setup.
func (d Dir) Forget(setup Setup) error {
	dir, err := d.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	return errors.Join(dir.RemoveAll(setup.fileName()), dir.Sync())
}
