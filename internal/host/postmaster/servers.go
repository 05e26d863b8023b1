package postmaster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// SocketDirs are where Debian, RHEL and source builds put the socket.
var SocketDirs = []string{"/var/run/postgresql", "/tmp"}

// A Server is a cluster on this host, running or stopped.
type Server struct {
	Identity
	Port       uint16
	SocketDirs []string // one that starts with @ is abstract
	Process    Process  // zero while it is stopped
}

// Running reports whether the server ran when it was found.
func (s Server) Running() bool { return s.Process.PID != 0 }

// Servers lists the running servers that this account may inspect, and the stopped
// ones that are in one of dataDirs or where a package puts them.
func Servers(dataDirs ...string) []Server {
	var servers []Server
	for _, process := range All() {
		servers = append(servers, Server{process.Identity(), process.Port, process.socketDirs(), process})
	}
	for _, stopped := range configured(dataDirs) {
		// A standby in a container can have the same path and system identifier as its primary.
		listed := slices.ContainsFunc(servers, func(s Server) bool {
			return s.Matches(stopped.Identity) && (!s.Running() || SameFile(s.Process.Path(s.DataDir), stopped.DataDir))
		})
		if !listed {
			servers = append(servers, stopped)
		}
	}
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.DataDir, b.DataDir)) })
	return servers
}

// socketDirs adds the usual directories that have the server's socket to the first, which is all that its pid file names.
func (p Process) socketDirs() (dirs []string) {
	for _, dir := range SocketDirs {
		if p.hasSocketIn(dir) {
			dirs = append(dirs, dir)
		}
	}
	if p.SocketDir != "" && !slices.ContainsFunc(dirs, func(dir string) bool { return SameFile(dir, p.SocketDir) }) {
		dirs = append(dirs, p.SocketDir)
	}
	return dirs
}

// hasSocketIn goes by the socket's lock file, which begins as the pid file does. Paths would mislead:
// in a container, /var/run is a link to /run, and from here that leads to the host's.
func (p Process) hasSocketIn(dir string) bool {
	const pidDataDirAndStart = 3                                              // lines
	lock, _ := readSmallFile(fmt.Sprintf("%s/.s.PGSQL.%d.lock", dir, p.Port)) // without one, it has none there
	own, _ := readSmallFile(p.Proc("cwd/postmaster.pid"))                     // it may have ended
	lines := strings.SplitAfter(own, "\n")
	return len(lines) > pidDataDirAndStart && strings.HasPrefix(lock, strings.Join(lines[:pidDataDirAndStart], ""))
}

// hasAbstractSocket asks the kernel, since such a socket has no lock file.
func (p Process) hasAbstractSocket(dir string) bool {
	table, _ := os.ReadFile(p.Proc("net/unix")) // it may have ended
	files := glob(p.Proc("fd/*"))
	for line := range strings.Lines(string(table)) {
		start, named := strings.CutSuffix(line, fmt.Sprintf(" %s/.s.PGSQL.%d\n", dir, p.Port))
		if named && slices.ContainsFunc(files, func(file string) bool {
			target, _ := os.Readlink(file) // it may have been closed
			return target == "socket:["+start[strings.LastIndexByte(start, ' ')+1:]+"]"
		}) {
			return true
		}
	}
	return false
}

// IsAt reports whether the server is reached at a socket directory or host name, or would be if it ran. An
// empty host and a port of zero stand for any, but not for a server that keeps to itself, as in a container.
func (s Server) IsAt(host string, port uint16) bool {
	p := s.Process
	switch {
	case port != 0 && port != s.Port:
		return false
	case host == "":
		return !s.Running() || SameFile("/proc/self/ns/mnt", p.Proc("ns/mnt")) || slices.ContainsFunc(SocketDirs, p.hasSocketIn)
	case filepath.IsAbs(host) && s.Running():
		return p.hasSocketIn(host)
	case filepath.IsAbs(host):
		return slices.ContainsFunc(s.SocketDirs, func(dir string) bool { return samePlace(dir, host) })
	case s.Running() && !p.sharesNetwork():
		return false
	case strings.HasPrefix(host, "@"):
		return slices.Contains(s.SocketDirs, host) || s.Running() && p.hasAbstractSocket(host)
	}
	return (!s.Running() || p.TCP) && IsThisHost(host)
}

// IsAt is [Server.IsAt] for a running server.
func (p Process) IsAt(host string, port uint16) bool {
	return Server{Port: p.Port, SocketDirs: []string{p.SocketDir}, Process: p}.IsAt(host, port)
}

// IsThisHost reports whether a name or an address leads to this host.
func IsThisHost(host string) bool {
	if name, _ := os.Hostname(); host == name { // it cannot fail on Linux
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // an unknown name has none
	own, _ := net.InterfaceAddrs()                                   // the loopback addresses count even so
	return slices.ContainsFunc(addresses, func(address netip.Addr) bool {
		return address.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
			network, ok := a.(*net.IPNet)
			return ok && network.IP.Equal(address.AsSlice())
		})
	})
}

// Listening finds the running server at an address without asking it.
func Listening(host string, port uint16) (Process, error) {
	found := slices.DeleteFunc(All(), func(p Process) bool { return !p.IsAt(host, port) })
	if len(found) != 1 {
		return Process{}, ErrElsewhere
	}
	return found[0], nil
}
