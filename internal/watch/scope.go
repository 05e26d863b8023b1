package watch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A scope says which servers a watch is for. With none named, it protects all that are set up, and records one.
// A server that was named by its address is known by its data directory from then on.
type scope struct {
	stateDir state.Dir
	flags    connect.Flags
	named    connect.Config // the flags, parsed
	dataDir  string         // if it was given

	mu       sync.Mutex
	known    []string             // the data directories that were found at the address
	askAgain map[string]time.Time // of those that were not
}

func (s *scope) serves(setup state.Setup) bool {
	if s.dataDir != "" || !s.named.NamesServer() {
		return s.dataDir == "" || s.dataDir == setup.DataDir
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.known, setup.DataDir) && time.Now().After(s.askAgain[setup.DataDir]) {
		s.askAgain[setup.DataDir] = time.Now().Add(5 * retryEvery) // asking searches all processes
		if s.isAtAddress(setup) {
			s.known = append(s.known, setup.DataDir)
		}
	}
	return slices.Contains(s.known, setup.DataDir)
}

func (s *scope) isAtAddress(setup state.Setup) bool {
	found := s.named.LocalServers(setup.DataDir)
	_, err := postmaster.IdentityOf(setup.DataDir)
	if err != nil && len(found) == 0 { // as in the middle of a rebuild
		recorded := postmaster.Server{Port: cmp.Or(setup.Port, s.named.Port), SocketDirs: []string{s.named.Host}}
		return recorded.IsAt(s.named.Host, s.named.Port)
	}
	return slices.ContainsFunc(found, func(server postmaster.Server) bool { return server.DataDir == setup.DataDir })
}

// awaited lists the data directories that are served as soon as they have a setup.
func (s *scope) awaited() []string {
	if s.dataDir != "" || !s.named.NamesServer() {
		return []string{cmp.Or(s.dataDir, protection.EveryServer)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.known)
}

// learn finds the server at the named address, which may have no setup yet.
func (s *scope) learn() {
	if s.dataDir != "" || !s.named.NamesServer() {
		return
	}
	server, err := s.named.LocalServer()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !slices.Contains(s.known, server.DataDir) {
		s.known = append(s.known, server.DataDir)
	}
}

// candidates are the servers to record, in whichever order they start. There are none if it is left to the flags.
func (s *scope) candidates() []state.Setup {
	setups, _ := s.stateDir.Setups() // without them, the busiest server will do
	if s.dataDir != "" {
		setups = slices.DeleteFunc(setups, func(setup state.Setup) bool { return !s.serves(setup) })
		return append(setups, state.Setup{DataDir: s.dataDir})[:1]
	}
	database := s.named.NamedDatabase()
	return slices.DeleteFunc(setups, func(setup state.Setup) bool {
		visible := os.Geteuid() == 0 || os.Geteuid() == setup.ServerUID
		hasDatabase := database == "" || slices.ContainsFunc(setup.Databases, func(d state.Database) bool { return d.Name == database })
		return s.named.NamesServer() || !visible || !hasDatabase
	})
}

// A target is the server to record.
type target struct {
	connect.Choice
	allDatabases bool
	process      postmaster.Process  // zero if the server was not chosen by its data directory
	identity     postmaster.Identity // of that process
}

// find makes one attempt to reach the server.
func (s *scope) find(ctx context.Context) (server target, err error) {
	flags := s.flags
	if candidates := s.candidates(); len(candidates) > 0 {
		if server.process, err = firstRunning(candidates); err != nil {
			return server, err
		}
		server.identity = server.process.Identity()
		flags.Host, flags.Port = s.hostOf(server.process), fmt.Sprint(server.process.Port)
	}
	s.learn()
	choices, err := connect.Resolve(ctx, flags, 5*time.Second)
	if err != nil {
		return server, err
	}
	server.Choice, server.allDatabases = choices.All[0], choices.GuessedDatabase
	if server.allDatabases {
		err = server.Trouble // which database takes connections is not known yet
	}
	return server, err
}

// hostOf keeps the named host for as long as the server is reached there.
func (s *scope) hostOf(process postmaster.Process) string {
	if (postmaster.Server{Port: process.Port, Process: process}).IsAt(s.named.Host, 0) {
		return s.named.Host
	}
	return cmp.Or(process.SocketDir, "localhost")
}

func firstRunning(candidates []state.Setup) (postmaster.Process, error) {
	var dataDirs []string
	for _, setup := range candidates {
		if server, _ := mounter.Find(setup); server.Postmaster != nil { // one that cannot be seen is waited for
			return *server.Postmaster, nil
		}
		dataDirs = append(dataDirs, setup.DataDir)
	}
	return postmaster.Process{}, fmt.Errorf("none runs in %s. To watch another, name it with -p", strings.Join(dataDirs, " or "))
}

// moved reports whether the server has started again at another address, or has been made anew.
func (t target) moved() bool {
	if t.process.PID == 0 {
		return false
	}
	now, running := postmaster.In(t.process.DataDir)
	if !running || now.Phase() == postmaster.Starting { // its pid file is not complete yet
		return false
	}
	return now.Port != t.process.Port || now.SocketDir != t.process.SocketDir || !now.Identity().Matches(t.identity)
}
