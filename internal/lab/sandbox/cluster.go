package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// Superuser is the first role of every cluster.
const Superuser = "postgres"

// A Cluster is a throwaway server that listens only on a socket in a directory
// that no other account can enter.
type Cluster struct {
	BinDir string
	Home   string // the server's own directory, which holds DataDir and the socket
	Port   int
	// UID and GID are the server's: this account's, or for root the postgres account's or nobody's.
	UID, GID int
	// Wrapper, if set, is a command that runs the server, such as unshare.
	Wrapper []string

	folder *Folder
	server *exec.Cmd
	ended  <-chan error
}

// NewCluster makes the home of a cluster in the folder. Init fills it.
func (f *Folder) NewCluster(name, binDir string) (*Cluster, error) {
	c := &Cluster{BinDir: binDir, Home: filepath.Join(f.Path, name), Port: 5432, UID: os.Geteuid(), GID: os.Getegid(), folder: f}
	if c.UID == 0 {
		const nobody = 65534
		c.UID, c.GID = nobody, nobody
		if account, err := user.Lookup("postgres"); err == nil {
			c.UID, _ = strconv.Atoi(account.Uid) // always numbers on Linux
			c.GID, _ = strconv.Atoi(account.Gid)
		}
	}
	if err := os.Mkdir(c.Home, 0o700); err != nil {
		return nil, err
	}
	return c, os.Lchown(c.Home, c.UID, c.GID)
}

// DataDir is the cluster's data directory.
func (c *Cluster) DataDir() string { return filepath.Join(c.Home, "data") }

// LogFile holds the server's log.
func (c *Cluster) LogFile() string { return c.Home + ".log" }

// ConnString reaches a database as a role, whatever the PG* variables say of address, role and TLS.
func (c *Cluster) ConnString(database, role string) string {
	connString := fmt.Sprintf("port=%d sslmode=disable target_session_attrs=any", c.Port)
	return connect.With(connect.With(connect.With(connString, "host", c.Home), "dbname", database), "user", role)
}

// Command prepares a program to run as the server's account. A bare name is
// looked for among the server's programs.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	if !strings.Contains(program, "/") {
		program = filepath.Join(c.BinDir, program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = c.Home
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "PGHOST=" + c.Home, fmt.Sprint("PGPORT=", c.Port), "PGUSER=" + Superuser}
	// On SIGQUIT a server ends its children and frees its shared memory.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGQUIT}
	if c.UID != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.GID)}
	}
	cmd.ExtraFiles = []*os.File{c.folder.lock}
	return cmd
}

// Init runs initdb, with further options if any.
func (c *Cluster) Init(ctx context.Context, options ...string) error {
	args := append([]string{"-D", c.DataDir(), "-U", Superuser, "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"}, options...)
	if output, err := c.Command(ctx, "initdb", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("initdb failed: %w: %s", err, lastLine(output))
	}
	return nil
}

// Start runs the server with settings written as name=value, and returns once
// it accepts connections.
func (c *Cluster) Start(ctx context.Context, settings ...string) error {
	args := []string{"-D", c.DataDir(), "-p", strconv.Itoa(c.Port), "-k", c.Home, "-c", "listen_addresses="}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	log, err := os.OpenFile(c.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	server := c.Command(context.WithoutCancel(ctx), "postgres", args...)
	if len(c.Wrapper) > 0 {
		wrapped := c.Command(context.WithoutCancel(ctx), c.Wrapper[0], append(c.Wrapper[1:len(c.Wrapper):len(c.Wrapper)], server.Args...)...)
		wrapped.SysProcAttr.Credential = nil // the wrapper needs root, and drops it itself
		server = wrapped
	}
	server.Stdout, server.Stderr = log, log
	ended, err := Start(server)
	if err != nil {
		return err
	}
	c.server, c.ended = server, ended
	if err := c.awaitReady(ctx); err != nil {
		c.Stop(Immediate)
		return err
	}
	return nil
}

func (c *Cluster) awaitReady(ctx context.Context) error {
	for {
		conn, err := connect.Dial(ctx, c.ConnString("template1", Superuser), connect.Purpose{Name: "sandbox"})
		if err == nil {
			conn.Close()
			return nil
		}
		select {
		case <-c.ended:
			log, _ := os.ReadFile(c.LogFile()) // without the log, the error only lacks its reason
			return fmt.Errorf("the throwaway server did not start: %s", lastLine(log, "FATAL", "PANIC"))
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// The ways to stop a server.
const (
	Fast      = syscall.SIGINT
	Immediate = syscall.SIGQUIT // like a crash
)

// Stop ends the server, if it runs, and waits for it.
func (c *Cluster) Stop(mode syscall.Signal) {
	if c.server == nil {
		return
	}
	_ = c.server.Process.Signal(mode) // it may have ended by itself
	<-c.ended
	c.server = nil
}

// PID is the running postmaster's.
func (c *Cluster) PID() int { return c.server.Process.Pid }

// lastLine returns the last line that has one of the words, or else the very last.
func lastLine(output []byte, words ...string) string {
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	last := lines[len(lines)-1]
	for _, line := range lines {
		for _, word := range words {
			if strings.Contains(line, word) {
				last = line
			}
		}
	}
	return last
}
