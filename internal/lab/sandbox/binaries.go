package sandbox

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// BinDirVariable names the directory of the server binaries to use.
const BinDirVariable = "PGTEMPEST_BINDIR"

var majorPattern = regexp.MustCompile(`\d+`)

// FindBinDir returns the directory of a PostgreSQL server's programs: the one
// in BinDirVariable, the one on PATH, or the newest that a package installed.
func FindBinDir() (string, error) {
	if dir := os.Getenv(BinDirVariable); dir != "" {
		return dir, nil
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if resolved, err := filepath.EvalSymlinks(initdb); err == nil {
			return filepath.Dir(resolved), nil
		}
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the patterns are constant
	rhel, _ := filepath.Glob("/usr/pgsql-*/bin/initdb")
	found := slices.Concat(debian, rhel)
	if len(found) == 0 {
		return "", errors.New("no PostgreSQL server is installed: install one (apt install postgresql, " +
			"dnf install postgresql-server), or set " + BinDirVariable + " to the directory of its initdb")
	}
	major := func(path string) int {
		n, _ := strconv.Atoi(majorPattern.FindString(path))
		return n
	}
	return filepath.Dir(slices.MaxFunc(found, func(a, b string) int { return cmp.Compare(major(a), major(b)) })), nil
}
