package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// When the journal reaches largestJournal it becomes the older journal, and the one before that is lost.
const (
	journalName, olderJournalName = "journal.jsonl", "journal.1.jsonl"
	largestJournal                = 8 << 20
)

// An Event is one line of the journal.
type Event struct {
	At       time.Time `json:"at"`
	Command  string    `json:"command"`                  // "setup", "undo", "fix", "watch"
	DataDir  string    `json:"data_directory,omitempty"` // of the server concerned
	Port     uint16    `json:"port,omitempty"`           // of that server; zero if it is not known
	Database string    `json:"database,omitempty"`       // that it is about, if only one
	Step     string    `json:"step"`
	Outcome  Outcome   `json:"outcome"`
	Title    string    `json:"title,omitempty"`
	Commands []string  `json:"commands,omitempty"`
	Detail   string    `json:"detail,omitempty"` // a diff, a result or an error
	Change   *Change   `json:"change,omitempty"` // that the step has made
}

// A Change is what a step does to the cost of a database's work. The proof begins or ends at it.
type Change struct {
	Name     string   `json:"name"`               // ChangeRAMDisk, ChangeVacuuming, or that of a setting
	Database string   `json:"database,omitempty"` // empty if it is undone in all
	Roles    []string `json:"roles,omitempty"`    // that get the setting when they connect
	// Lasts is set if doing it again changes nothing, until it is undone.
	Lasts  bool `json:"lasts,omitempty"`
	Undone bool `json:"undone,omitempty"`
}

// The changes that are no setting.
const (
	ChangeRAMDisk   = "ram_disk"
	ChangeVacuuming = "vacuuming"
)

func (c *Change) withNames(convert func(string) string) *Change {
	if c == nil {
		return nil
	}
	return &Change{c.Name, convert(c.Database), lists.Map(c.Roles, convert), c.Lasts, c.Undone}
}

// An Outcome is what became of a step.
type Outcome string

// A step is journaled as Begun before it changes anything.
const (
	Begun  Outcome = "begun"
	Done   Outcome = "done"
	Failed Outcome = "failed"
)

type storedEvent struct {
	Format int `json:"format"`
	Event
}

// Append adds an event to the journal and returns once it is on disk. It needs
// no lock. A zero At means now.
func (d Dir) Append(event Event) error {
	if event.At.IsZero() {
		event.At = time.Now().UTC()
	}
	event.Change = event.Change.withNames(escapeBytes)
	line, err := json.Marshal(storedEvent{format, event})
	if err != nil {
		return err
	}
	dir, err := d.create()
	if err != nil {
		return err
	}
	defer dir.Close()
	rotateJournal(dir)
	file, err := openFile(dir, journalName, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if endsTorn(file) {
		line = append([]byte{'\n'}, line...)
	}
	if _, err := file.Write(append(line, '\n')); err != nil {
		return err
	}
	return errors.Join(file.Sync(), dir.Sync())
}

// rotateJournal ignores failures: a long journal is better than an event that is not written.
func rotateJournal(dir *safedir.Dir) {
	path := filepath.Join(dir.Handle(), journalName)
	isFull := func() bool {
		info, err := os.Lstat(path)
		return err == nil && info.Size() >= largestJournal
	}
	if !isFull() {
		return
	}
	file, err := openFile(dir, journalName, os.O_RDONLY, 0)
	if err != nil {
		return
	}
	if release, err := LockFile(file); err == nil {
		defer release()
		if isFull() { // else another process has just done it
			_ = os.Rename(path, filepath.Join(dir.Handle(), olderJournalName))
		}
	}
}

// endsTorn reports whether a full disk or a power cut left half a line.
func endsTorn(file *os.File) bool {
	var last [1]byte
	if _, err := file.Seek(-1, io.SeekEnd); err != nil {
		return false // it is empty
	}
	_, err := file.Read(last[:])
	return err == nil && last[0] != '\n'
}

// Tail returns up to n of the latest events, oldest first, from the journal's
// last megabyte. Torn lines and those of other formats are left out.
func (d Dir) Tail(n int) ([]Event, error) {
	const searched = 1 << 20
	content, err := d.endOf(journalName, searched)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if older, err := d.endOf(olderJournalName, searched-int64(len(content))); err == nil {
		content = slices.Concat(older, []byte{'\n'}, content)
	}
	var events []Event
	for line := range bytes.Lines(content) {
		var stored storedEvent
		if json.Unmarshal(line, &stored) == nil && stored.Format == format {
			stored.Change = stored.Change.withNames(unescapeBytes)
			events = append(events, stored.Event)
		}
	}
	return events[max(0, len(events)-n):], nil
}

func (d Dir) endOf(name string, size int64) ([]byte, error) {
	dir, err := d.open()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	file, err := openFile(dir, name, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_, _ = file.Seek(-size, io.SeekEnd) // a shorter file is read from its start
	return io.ReadAll(file)
}

// JournalWritten is a cheap way to tell whether anything has been done since some moment.
func (d Dir) JournalWritten() time.Time {
	info, err := os.Lstat(filepath.Join(string(d), journalName))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
