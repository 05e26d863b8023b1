package safedir

import (
	"errors"
	"io/fs"
	"os"
)

// In opens a directory for as long as use takes.
func In(path string, use func(*Dir) error) error {
	_, err := Ask(path, func(dir *Dir) (struct{}, error) { return struct{}{}, use(dir) })
	return err
}

// Ask is [In] for a function that has an answer.
func Ask[T any](path string, ask func(*Dir) (T, error)) (answer T, err error) {
	dir, err := Open(path)
	if err != nil {
		return answer, err
	}
	defer dir.Close()
	return ask(dir)
}

// OpenFile is [Dir.OpenFile] in the directory at a path.
func OpenFile(path, name string, flag int, mode uint32) (*os.File, error) {
	return Ask(path, func(dir *Dir) (*os.File, error) { return dir.OpenFile(name, flag, mode) })
}

// IgnoreMissing returns nil for an error which says that something does not exist.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
