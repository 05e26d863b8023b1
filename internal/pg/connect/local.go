package connect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// ErrNoLocalServer means that no server of this host is at the address.
var ErrNoLocalServer = errors.New("no PostgreSQL server of this host is at that address: check -h and -p, and run with sudo")

// A SeveralServersError lists the servers that the operator may have meant.
type SeveralServersError struct{ Servers []postmaster.Server }

func (e *SeveralServersError) Error() string {
	lines := []string{"this host has several servers. Add the flags of the one that you mean:"}
	for _, server := range e.Servers {
		flags, state := fmt.Sprint("-p ", server.Port), "stopped"
		sharesPort := slices.ContainsFunc(e.Servers, func(s postmaster.Server) bool {
			return s.Port == server.Port && s.Identity != server.Identity
		})
		dirs := server.SocketDirs
		if len(dirs) > 0 && (sharesPort || !slices.Contains(postmaster.SocketDirs, dirs[0])) {
			flags = "-h " + quote.Shell(dirs[len(dirs)-1]) + " " + flags
		}
		if server.Running() {
			state = "running"
		}
		lines = append(lines, plain.Line(fmt.Sprintf("%s    for %s (%s)", flags, server.DataDir, state)))
	}
	return strings.Join(lines, "\n    ")
}

// Named returns the host and the port as far as the operator gave them, in any way.
func (c Config) Named() (host string, port uint16) {
	if c.NamesHost() {
		host = c.Host
	}
	if c.options["port"] != "" {
		port = c.Port
	}
	return host, port
}

// NamesHost reports whether the operator gave a host.
func (c Config) NamesHost() bool { return c.options["host"]+c.options["hostaddr"] != "" }

// NamesServer reports whether the operator gave a host or a port.
func (c Config) NamesServer() bool { return c.NamesHost() || c.options["port"] != "" }

// LocalServers lists the servers of this host that the operator may mean, running or stopped, with no connection.
// dataDirs are further places to look for stopped ones, such as those of stored setups.
func (c Config) LocalServers(dataDirs ...string) []postmaster.Server {
	host, port := c.Named()
	if host != "" {
		port = c.Port
	}
	found := slices.DeleteFunc(postmaster.Servers(dataDirs...), func(s postmaster.Server) bool { return !s.IsAt(host, port) })
	// No flag can name a stopped server while another one runs at its address.
	return slices.DeleteFunc(slices.Clone(found), func(s postmaster.Server) bool {
		return !s.Running() && slices.ContainsFunc(found, func(other postmaster.Server) bool {
			return other.Running() && (host != "" || other.IsAt(s.SocketDirs[0], s.Port))
		})
	})
}

// LocalServer is [Config.LocalServers] for a caller that must not guess.
// It fails with [ErrNoLocalServer] or a *[SeveralServersError].
func (c Config) LocalServer(dataDirs ...string) (postmaster.Server, error) {
	switch found := c.LocalServers(dataDirs...); len(found) {
	case 0:
		return postmaster.Server{}, ErrNoLocalServer
	case 1:
		return found[0], nil
	default:
		return postmaster.Server{}, &SeveralServersError{found}
	}
}

// Postmaster finds the server's process. It fails as [postmaster.OfBackend] does.
func (c *Conn) Postmaster(ctx context.Context) (postmaster.Process, error) {
	now, err := Row[struct {
		Backend int
		Started time.Time
	}](ctx, c, `select pg_backend_pid(), pg_postmaster_start_time()`)
	if err != nil {
		return postmaster.Process{}, err
	}
	return postmaster.OfBackend(now.Backend, now.Started)
}

// Identity reads the server's identity from the host if it can, and otherwise as far as the role may see it.
func (c *Conn) Identity(ctx context.Context) (postmaster.Identity, error) {
	if process, err := c.Postmaster(ctx); err == nil {
		return process.Identity(), nil
	}
	dataDir, err := Value[string](ctx, c, `select coalesce(max(setting), '') from pg_settings where name = 'data_directory'`)
	if err != nil {
		return postmaster.Identity{}, err
	}
	systemID, err := Value[int64](ctx, c, `select system_identifier from pg_control_system()`)
	if HasCode(err, InsufficientPrivilege) {
		err = nil
	}
	return postmaster.Identity{DataDir: dataDir, SystemID: uint64(systemID)}, err
}
