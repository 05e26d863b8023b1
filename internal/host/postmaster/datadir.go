package postmaster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Holder returns the live process that a data directory's pid file names: a
// postmaster, or a server in single-user mode. The pid is zero if there is none.
func Holder(dataDir string) (pid int, singleUser bool) {
	pidFile, _ := readSmallFile(filepath.Join(dataDir, "postmaster.pid")) // without one, nobody holds it
	line, _, _ := strings.Cut(pidFile, "\n")
	line, singleUser = strings.CutPrefix(line, "-")
	pid, _ = strconv.Atoi(line) // no process has pid zero
	if _, ok := parentIfPostgres(pid); !ok || !SameFile(dataDir, Process{PID: pid}.Proc("cwd")) {
		return 0, false
	}
	return pid, singleUser
}

// In returns the postmaster of a data directory. Unlike [All], it looks at one process only.
func In(dataDir string) (Process, bool) {
	pid, singleUser := Holder(dataDir)
	if pid == 0 || singleUser {
		return Process{}, false
	}
	process, err := inspect(pid)
	return process, err == nil
}

// Users lists the server processes that work in dataDir, or whose data directory
// belongs to uid and has a tablespace in location. They include backends that
// have outlived their postmaster. It fails if it may not look at a process of uid.
func Users(dataDir, location string, uid int) ([]Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var users []Process
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name()) // no process has pid zero
		p := Process{PID: pid}
		var owner syscall.Stat_t
		if _, ok := parentIfPostgres(pid); !ok || syscall.Stat(p.Proc(""), &owner) != nil {
			continue
		}
		p.UID, p.GID = int(owner.Uid), int(owner.Gid)
		p.DataDir, err = os.Readlink(p.Proc("cwd"))
		if errors.Is(err, fs.ErrPermission) && p.UID == uid && uid != os.Geteuid() {
			return nil, err
		}
		deleted := p.DataDir == dataDir+" (deleted)" && SameFile(location, p.Path(location))
		if SameFile(dataDir, p.Proc("cwd")) || p.UID == uid && (deleted || p.HasTablespaceIn(location)) {
			users = append(users, p)
		}
	}
	return users, nil
}

// HasTablespaceIn reports whether the server has a tablespace in what this process calls location.
func (p Process) HasTablespaceIn(location string) bool {
	return linksTo(p.Proc("cwd"), p.Proc("root"), location)
}

// HasTablespaceIn is [Process.HasTablespaceIn] for a server that does not run.
func HasTablespaceIn(dataDir, location string) bool { return linksTo(dataDir, "", location) }

func linksTo(dataDir, root, location string) bool {
	links, _ := os.ReadDir(dataDir + "/pg_tblspc") // an emptied data directory has none
	for _, link := range links {
		path := dataDir + "/pg_tblspc/" + link.Name()
		if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
			path = root + filepath.Clean(target)
		}
		if samePlace(path, location) {
			return true
		}
	}
	return false
}

// samePlace is [SameFile] for paths that may both be missing, as a location is after a restore.
func samePlace(a, b string) bool {
	_, errA := os.Lstat(a)
	_, errB := os.Lstat(b)
	if errors.Is(errA, fs.ErrNotExist) && errors.Is(errB, fs.ErrNotExist) {
		return filepath.Base(a) == filepath.Base(b) && samePlace(filepath.Dir(a), filepath.Dir(b))
	}
	return SameFile(a, b)
}

// A Phase is how far a server has come since its start.
type Phase int

// Only an Open server can have temp tables.
const (
	Open       Phase = iota // also if it cannot be told
	Starting                // it lets nobody in yet
	Recovering              // as a standby, or from an archive
)

// Phase reads the server's phase from its files, with no connection.
func (p Process) Phase() Phase {
	if status, err := p.status(); err == nil && (status == "" || status == "starting") {
		return Starting
	}
	switch control, _ := readControl(p.Proc("cwd")); control.State { // zero if it cannot be read
	case inCrashRecovery:
		return Starting
	case inArchiveRecovery:
		return Recovering
	}
	return Open
}

// These are states in pg_control.
const shutDown, shutDownInRecovery, inCrashRecovery, inArchiveRecovery = 1, 2, 4, 5

// StoppedCleanly reports whether the server's next start needs no crash recovery. It also works after the process has gone.
func (p Process) StoppedCleanly() bool {
	control, err := readControl(p.Proc("cwd"))
	if err != nil {
		control, _ = readControl(p.DataDir) // zero if it cannot be read
	}
	return control.State == shutDown || control.State == shutDownInRecovery
}

// Stopping reports whether the server has been told to shut down. A smart shutdown tells none of the sessions that it waits for.
func (p Process) Stopping() bool {
	status, _ := p.status() // a server that is gone has ended its connections
	return status == "stopping"
}

func (p Process) status() (string, error) {
	const statusLine = 7
	pidFile, err := readSmallFile(p.Proc("cwd/postmaster.pid"))
	if lines := strings.Split(pidFile, "\n"); len(lines) > statusLine {
		return lines[statusLine], nil
	}
	return "", err
}

// VersionDir returns the name of the server's directory in each tablespace.
func (p Process) VersionDir() (string, error) {
	major, majorErr := p.Major()
	control, err := readControl(p.Proc("cwd"))
	return VersionDirName(major, control.CatalogVersion), errors.Join(majorErr, err)
}

// VersionDirName is the name of the directory that such a server has in each tablespace.
func VersionDirName(major string, catalogVersion uint32) string {
	return fmt.Sprintf("PG_%s_%d", major, catalogVersion)
}
