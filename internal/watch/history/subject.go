package history

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A subject is what a recording is about. A file in the recording's directory says that, and not the directory's name.
type subject struct {
	postmaster.Identity        // as far as it is known
	local               bool   // the server was seen on the host that recorded it
	host                string // with port, where it was last reached
	port                uint16
	database            string // empty for all of them
}

const (
	subjectName   = "subject"
	subjectFormat = "pgtempest subject 1\ndata_directory %q\nsystem_identifier %d\nlocal %t\nhost %q\nport %d\ndatabase %q\n"
	// anyLocalHost stands for all sockets and loopback addresses in the name of a directory.
	anyLocalHost = "local"
)

func (s subject) encode() []byte {
	return fmt.Appendf(nil, subjectFormat, s.DataDir, s.SystemID, s.local, s.host, s.port, s.database)
}

// storedSubject reports false for a directory that has none, as those of older releases.
func storedSubject(dir string) (s subject, ok bool) {
	content, _ := readRegular(filepath.Join(dir, subjectName)) // nothing does not parse
	_, err := fmt.Sscanf(string(content), subjectFormat, &s.DataDir, &s.SystemID, &s.local, &s.host, &s.port, &s.database)
	return s, err == nil
}

// subjectOf falls back on what the first sample of a segment says, since a copy may have any name.
func subjectOf(dir string, segment moment) subject {
	if s, ok := storedSubject(dir); ok {
		return s
	}
	var first snapshot
	_ = readSegment(filepath.Join(dir, segment.name(segmentSuffix)), func(s sample) bool { // opening it reports a failure
		first = s.Snapshot
		return false
	})
	host, portText, _ := net.SplitHostPort(first.Address) // both are empty if it is unknown
	port, _ := strconv.ParseUint(portText, 10, 16)
	if strings.HasPrefix(filepath.Base(dir), anyLocalHost+"-"+portText) {
		host = anyLocalHost
	}
	s := subject{host: host, port: uint16(port)}
	if !first.AllDatabases {
		s.database = first.Database
	}
	return s
}

// sameServer needs the same address for servers on other hosts, because a standby there has its primary's identity.
func (s subject) sameServer(other subject) bool {
	if s.local && other.local {
		return s.Matches(other.Identity)
	}
	return s.isAt(other.host, other.port) && !differ(s.SystemID, other.SystemID) && !differ(s.DataDir, other.DataDir)
}

func differ[T comparable](a, b T) bool {
	var unknown T
	return a != unknown && b != unknown && a != b
}

func (s subject) isAt(host string, port uint16) bool {
	eitherIsAny := s.host == anyLocalHost || host == anyLocalHost
	return s.port == port && (strings.EqualFold(s.host, host) || eitherIsAny && shortHost(s.host) == shortHost(host))
}

func shortHost(host string) string {
	if filepath.IsAbs(host) || host == "localhost" || host == "127.0.0.1" || host == "::1" {
		return anyLocalHost
	}
	return host
}

// Concerns picks a server's events from the journal, which all servers of a host share.
func (s subject) Concerns(e state.Event) bool {
	if s.DataDir != "" && e.DataDir != "" {
		return s.DataDir == e.DataDir
	}
	return !differ(s.port, e.Port)
}

// dirName is the usual name of its directory: local-5432, or pg-1-5432-erp.
func (s subject) dirName() string {
	name := url.PathEscape(fmt.Sprintf("%s-%d", shortHost(s.host), s.port))
	if s.database != "" {
		name += "-" + url.PathEscape(s.database)
	}
	if longest := 200; len(name) > longest {
		name = fmt.Sprintf("%s-%.8x", name[:longest], sha256.Sum256([]byte(name)))
	}
	return name
}

// String names it for people: "local:5432, database erp, in /srv/pg".
func (s subject) String() string {
	name := net.JoinHostPort(cmp.Or(shortHost(s.host), "unknown"), fmt.Sprint(s.port))
	if s.database != "" {
		name += ", database " + s.database
	}
	if s.DataDir != "" {
		name += ", in " + s.DataDir
	}
	return name
}

// readRegular refuses what could block, or fill the memory.
func readRegular(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > largestFile) {
		return nil, fmt.Errorf("%s is no part of a recording: move it away", path)
	}
	return os.ReadFile(path)
}
