package state

import (
	"os"
	"path/filepath"
)

// JournalSize is a cheap way to tell whether [Dir.Tail] has anything new.
func (d Dir) JournalSize() int64 {
	info, err := os.Lstat(filepath.Join(string(d), journalName))
	if err != nil {
		return 0
	}
	return info.Size()
}
