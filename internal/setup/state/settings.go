package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

const settingsName = "settings.json"

// A Setting is one that fix has changed for a role in a database. Both are oids, which outlast a new name.
type Setting struct {
	SettingKey
	// Former is the value as it was stored, or nil if the role had none in that database.
	Former *string `json:"former"`
	// Applied are the values that fix has set since. Any other is somebody else's.
	Applied []string  `json:"applied"`
	At      time.Time `json:"at"` // of the latest, by the server's clock
}

// A SettingKey tells settings apart. A copy of a cluster has the same system id, but another data directory.
type SettingKey struct {
	SystemID string `json:"system_id"`
	DataDir  string `json:"data_directory"`
	Database uint32 `json:"database_oid"`
	Role     uint32 `json:"role_oid"`
	Name     string `json:"name"`
}

type storedSettings struct {
	Format   int       `json:"format"`
	Settings []Setting `json:"settings"`
}

// Settings reads the changed settings of all servers.
func (d Dir) Settings() ([]Setting, error) {
	var file *os.File
	dir, err := d.open()
	if err == nil {
		defer dir.Close()
		file, err = openFile(dir, settingsName, os.O_RDONLY, 0)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stored storedSettings
	if json.NewDecoder(file).Decode(&stored) != nil || stored.Format != format {
		return nil, fmt.Errorf("%s is damaged, or was written by a newer pgtempest: the journal has the former values", file.Name())
	}
	return stored.Settings, nil
}

// SaveSettings replaces them, durably. The caller holds the lock.
func (d Dir) SaveSettings(settings []Setting) error {
	content, err := json.MarshalIndent(storedSettings{format, settings}, "", "  ")
	if err != nil {
		return err
	}
	return d.write(settingsName, append(content, '\n'), 0o644)
}
