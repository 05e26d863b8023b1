// Package postmaster finds PostgreSQL servers among this host's processes, and
// sees the file system as they see it.
package postmaster

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
)

// A Process is a running server.
type Process struct {
	PID       int
	UID, GID  int
	DataDir   string // as the server sees it
	Port      uint16
	SocketDir string
	TCP       bool      // it listens on some address
	Started   time.Time // to the second
}

// ErrElsewhere means that the server is none of this host's processes.
var ErrElsewhere = errors.New("the server runs on another host or in a container")

// OfBackend finds the server that has a backend with this pid and started at
// this time. Both come from SQL, and together they rule out another server
// on this host. The error is ErrElsewhere, or fs.ErrPermission if this account
// may not look.
func OfBackend(backend int, started time.Time) (Process, error) {
	parent, ok := parentIfPostgres(backend)
	if !ok {
		return Process{}, ErrElsewhere
	}
	process, err := inspect(parent)
	if errors.Is(err, fs.ErrPermission) {
		return Process{}, err
	}
	// The start time in SQL is later than that in the pid file, by minutes with a large shared_buffers.
	const slowestStart = 5 * time.Minute
	if lag := started.Sub(process.Started); err != nil || lag < -time.Second || lag > slowestStart {
		return Process{}, ErrElsewhere
	}
	return process, nil
}

// All lists the servers that this account may inspect.
func All() []Process {
	entries, _ := os.ReadDir("/proc") // without /proc there are none to see
	parents := map[int]int{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if parent, ok := parentIfPostgres(pid); ok {
				parents[pid] = parent
			}
		}
	}
	var servers []Process
	for pid, parent := range parents {
		if _, isBackend := parents[parent]; isBackend {
			continue
		}
		if process, err := inspect(pid); err == nil {
			servers = append(servers, process)
		}
	}
	return servers
}

// OwnsSocket reports whether a socket is a server's and not a pooler's. Only a server has a lock file that names a data directory.
func OwnsSocket(path string) bool {
	lock, err := readSmallFile(path + ".lock")
	return errors.Is(err, fs.ErrPermission) || strings.Contains(lock, "\n/")
}

// SocketDataDir is the data directory that a socket's lock file names, or "" if that cannot be read.
func SocketDataDir(path string) string {
	lock, _ := readSmallFile(path + ".lock")
	_, rest, _ := strings.Cut(lock, "\n")
	dataDir, _, _ := strings.Cut(rest, "\n")
	return dataDir
}

func (p Process) sharesNetwork() bool { return SameFile("/proc/self/ns/net", p.Proc("ns/net")) }

// SameFile reports whether two paths lead to one file, which is how views from two namespaces are compared.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Proc returns the path of one of the server's files under /proc.
func (p Process) Proc(name string) string { return "/proc/" + strconv.Itoa(p.PID) + "/" + name }

// Path returns where this process finds what the server calls path.
func (p Process) Path(path string) string { return p.Proc("root") + filepath.Clean("/"+path) }

// Mounts lists the server's mounts, later ones covering earlier ones.
func (p Process) Mounts() (mounts.Table, error) {
	table, err := os.ReadFile(p.Proc("mountinfo"))
	if err != nil {
		return nil, err
	}
	return mounts.Parse(table)
}

// Major returns the server's major version, as it stands in the names of tablespace directories.
func (p Process) Major() (string, error) {
	version, err := readSmallFile(p.Proc("cwd/PG_VERSION"))
	return strings.TrimSpace(version), err
}

// Running reports whether the process is still this server.
func (p Process) Running() bool {
	now, err := inspect(p.PID)
	return err == nil && now.Started.Equal(p.Started) && now.DataDir == p.DataDir
}

func parentIfPostgres(pid int) (parent int, ok bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, false
	}
	var name, state string
	if _, err := fmt.Sscan(string(stat), &pid, &name, &state, &parent); err != nil {
		return 0, false
	}
	// Distributions rename the binary: postgres, postmaster, postgres15, .postgres-wrapped.
	return parent, strings.Contains(name, "postgres") || strings.Contains(name, "postmaster")
}

func inspect(pid int) (Process, error) {
	p := Process{PID: pid}
	var owner syscall.Stat_t
	if err := syscall.Stat(p.Proc(""), &owner); err != nil {
		return p, err
	}
	p.UID, p.GID = int(owner.Uid), int(owner.Gid)

	var err error
	if p.DataDir, err = os.Readlink(p.Proc("cwd")); err != nil {
		return p, err
	}
	pidFile, err := readSmallFile(p.Proc("cwd/postmaster.pid"))
	if err != nil {
		return p, err
	}
	lines := strings.Split(pidFile, "\n")
	if len(lines) < 5 {
		return p, errors.New("postmaster.pid is incomplete")
	}
	started, startedErr := strconv.ParseInt(lines[2], 10, 64)
	port, portErr := strconv.ParseUint(lines[3], 10, 16)
	p.Started, p.Port, p.SocketDir = time.Unix(started, 0), uint16(port), lines[4]
	p.TCP = len(lines) > 5 && lines[5] != ""
	return p, errors.Join(startedErr, portErr)
}

// readSmallFile reads only the start of a regular file, because any account can run a process called postgres, or put a pipe in /tmp.
func readSmallFile(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file", path)
	}
	content, err := io.ReadAll(io.LimitReader(file, 128<<10))
	return string(content), err
}
