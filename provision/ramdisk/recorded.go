package ramdisk

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/provision"
)

// A Selection says which server of this host is meant, for plans that do not connect. It may be empty if only one is set up.
type Selection struct {
	DataDir string // comes before Address
	Address connect.Config
}

// recorded is a stored setup, and what runs of its server.
type recorded struct {
	state.Setup
	server mounter.Server
}

func (r recorded) String() string {
	if r.Port == 0 {
		return r.DataDir
	}
	return fmt.Sprintf("%s (port %d)", r.DataDir, r.Port)
}

func recordedServers(t provision.Target) (servers []recorded, err error) {
	setups, err := state.Dir(t.StateDir).Setups()
	if err != nil {
		return nil, provision.Refuse("nothing can be planned until it is readable", "the state directory cannot be used (%v)", err)
	}
	for _, setup := range setups {
		server, err := mounter.Find(setup)
		if errors.Is(err, fs.ErrPermission) {
			return nil, provision.Refuse("run pgtempest with sudo", "only root can tell whether the server is running")
		}
		if err != nil {
			return nil, err
		}
		servers = append(servers, recorded{setup, server})
	}
	return servers, nil
}

// among returns those that the selection may mean.
func (s Selection) among(all []recorded) []recorded {
	switch {
	case s.DataDir != "":
		return lists.Filter(all, func(r recorded) bool { return r.DataDir == s.DataDir || postmaster.SameFile(r.DataDir, s.DataDir) })
	case !s.Address.NamesServer():
		return all
	}
	there := s.Address.LocalServers(lists.Map(all, func(r recorded) string { return r.DataDir })...)
	if running := lists.Filter(there, postmaster.Server.Running); len(running) > 0 {
		return lists.Filter(all, func(r recorded) bool {
			return slices.ContainsFunc(running, func(server postmaster.Server) bool { return server.Process.PID == r.server.PID })
		})
	}
	// A stopped server is where its configuration says, or where it was at its last setup: a rebuild removes the configuration.
	return lists.Filter(all, func(r recorded) bool {
		host, port := s.Address.Named()
		_, err := postmaster.IdentityOf(r.DataDir)
		if err != nil && r.SocketDir == "" && len(there) == 0 && filepath.IsAbs(host) {
			host = "" // an older record has only the port, and nothing else is left to tell
		}
		return slices.ContainsFunc(there, func(server postmaster.Server) bool { return server.DataDir == r.DataDir }) ||
			postmaster.Server{Port: r.Port, SocketDirs: []string{r.SocketDir}}.IsAt(host, port)
	})
}

// one is [Selection.among] for a plan, which never guesses.
func (s Selection) one(all []recorded) (recorded, error) {
	switch matching := s.among(all); len(matching) {
	case 1:
		return matching[0], nil
	case 0:
		return recorded{}, provision.Refuse("if you mean one of these, give its data directory with -D",
			"the server that you named is not set up. This host has setups for %s", lists.Brief(lists.Map(all, recorded.String)))
	default:
		return recorded{}, provision.Refuse("name one with -p, or give its data directory with -D",
			"several servers are set up on this host: %s", lists.Brief(lists.Map(matching, recorded.String)))
	}
}

// dropped reports whether a record's cluster is gone: its data directory is empty or holds another, and none has the tablespace.
func dropped(r state.Setup) bool {
	now, err := postmaster.IdentityOf(r.DataDir)
	replaced := err == nil && r.SystemID != 0 && now.SystemID != r.SystemID
	if !replaced && !errors.Is(err, fs.ErrNotExist) || postmaster.HasTablespaceIn(r.DataDir, r.Location) {
		return false
	}
	users, err := postmaster.Users("", r.Location, r.ServerUID)
	return err == nil && len(users) == 0 &&
		!slices.ContainsFunc(postmaster.Servers(), func(s postmaster.Server) bool { return postmaster.HasTablespaceIn(s.DataDir, r.Location) })
}

func undoLine(r state.Setup) string { return quote.Shell("pgtempest", "undo", "-D", r.DataDir) }
