package report

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// CheckFile tells early why a report could not be saved there. Only a regular file is replaced, so a link is never followed.
func CheckFile(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err = os.Stat(filepath.Dir(path)); err != nil {
			return fmt.Errorf("there is no directory %s: make it, or name another file", filepath.Dir(path))
		}
		return nil
	}
	if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: name another", path)
	}
	return err
}

// Save writes HTML if the name ends in .html, and otherwise text.
func (d Document) Save(path string) error {
	if err := CheckFile(path); err != nil {
		return err
	}
	content := d.Text
	if extension := strings.ToLower(filepath.Ext(path)); extension == ".html" || extension == ".htm" {
		content = d.HTML
	}
	if err := renameio.WriteFile(path, []byte(content()), 0o644); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
