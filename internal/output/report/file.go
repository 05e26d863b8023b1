package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
)

// Path returns the full path for a name that the operator typed, or tells early why a report could not be saved there.
// Only a regular file is replaced, so a link is never followed.
func Path(name string) (string, error) {
	if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
		home, err := operatorHome()
		if err != nil {
			return "", fmt.Errorf("your home directory is not known, so give a full path: %w", err)
		}
		name = filepath.Join(home, rest)
	}
	path, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err = os.Stat(filepath.Dir(path)); err != nil {
			err = fmt.Errorf("there is no directory %s: make it, or name another file", filepath.Dir(path))
		}
	case err == nil && !info.Mode().IsRegular():
		err = fmt.Errorf("%s is not a regular file: name another", path)
	}
	return path, err
}

// Save writes to a [Path]: HTML if it ends in .html, JSON if in .json, and otherwise text.
// A report names hosts, roles and statements, so only the operator may read it.
func (d Document) Save(path string) error {
	var content string
	switch strings.ToLower(filepath.Ext(path)) {
	case ".html", ".htm":
		content = d.HTML()
	case ".json":
		encoded, err := json.MarshalIndent(d.Data, "", "  ")
		if err != nil {
			return err
		}
		content = string(encoded) + "\n"
	default:
		content = d.Text()
	}
	if err := writePrivate(path, content); err != nil {
		return fmt.Errorf("cannot write %s, so name another file: %w", path, err)
	}
	return nil
}

func writePrivate(path, content string) error {
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // an earlier error says more
	if uid, gid, ok := sudoer(); ok {
		if err := file.Chown(uid, gid); err != nil {
			return err
		}
	}
	if _, err := file.WriteString(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// sudoer returns the person who became root through sudo, if anybody did.
func sudoer() (uid, gid int, ok bool) {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if gidErr != nil {
		gid = -1 // leaves the group as it is
	}
	return uid, gid, os.Geteuid() == 0 && uidErr == nil
}

func operatorHome() (string, error) {
	uid, _, ok := sudoer()
	if !ok {
		return os.UserHomeDir()
	}
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return "", err
	}
	return account.HomeDir, nil
}
