package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// startSSH runs sshd on loopback, for an ordinary account with sudo that exists
// only in the tests' namespace. It returns a function that runs a command through ssh.
func startSSH(t *testing.T) func(command string) *pgtest.Terminal {
	const sshd, uid = "/usr/sbin/sshd", 54321
	for _, program := range []string{sshd, "ssh", "sudo"} {
		_, err := exec.LookPath(program)
		pgtest.Need(t, err == nil, program)
	}
	dir := pgtest.Folder(t).Path
	write := func(name, content string, mode os.FileMode) string {
		pgtest.Must(t, os.WriteFile(dir+"/"+name, []byte(content), mode))
		return dir + "/" + name
	}
	mountOver := func(path, source, fsType string, flags uintptr) {
		pgtest.Must(t, unix.Mount(source, path, fsType, flags, ""))
		t.Cleanup(func() { pgtest.Must(t, unix.Unmount(path, unix.MNT_DETACH)) })
	}
	accounts, err := os.ReadFile("/etc/passwd")
	pgtest.Must(t, err)
	mountOver("/etc/passwd", write("passwd", fmt.Sprintf("%sdba:x:%d:%[2]d::/:/bin/sh\n", accounts, uid), 0o644), "", unix.MS_BIND)
	mountOver("/etc/shadow", write("shadow", "root:*:19000::::::\ndba:*:19000::::::\n", 0o600), "", unix.MS_BIND)
	mountOver("/etc/sudoers", write("sudoers", "Defaults env_reset, use_pty, !fqdn\ndba ALL=(ALL) NOPASSWD: ALL\n", 0o440), "", unix.MS_BIND)
	mountOver("/var/log", "tmpfs", "tmpfs", 0) // sshd logs each login there
	pgtest.Must(t, os.Mkdir("/run/sshd", 0o755))
	for _, key := range []string{"host", "user"} {
		pgtest.Must(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", dir+"/"+key).Run())
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	address := listener.Addr().String()
	listener.Close()
	server := exec.CommandContext(t.Context(), sshd, "-D", "-f", write("sshd_config", fmt.Sprintf(
		"ListenAddress %s\nHostKey %s/host\nAuthorizedKeysFile %[2]s/user.pub\nStrictModes no\nPidFile none\nSetEnv LANG=C.UTF-8\n",
		address,
		dir,
	), 0o600))
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ended, err := sandbox.Start(server)
	pgtest.Must(t, err)
	t.Cleanup(func() { <-ended })
	pgtest.Eventually(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return func(command string) *pgtest.Terminal {
		return pgtest.NewTerminal(t, exec.Command("ssh", "-t", "-F", "none", "-i", dir+"/user", "-o", "StrictHostKeyChecking=no",
			"-o", "UserKnownHostsFile=/dev/null", "-o", "BatchMode=yes", "ssh://dba@"+address, command), 80, 24)
	}
}

func TestOverSSHWithSudo(t *testing.T) {
	stockHost(t)
	c := stockCluster(t, 5432)
	ssh := startSSH(t)
	command := fmt.Sprintf("sudo %s --fstab %s --state-dir %s", pgtest.Program(t), c.Fstab, c.StateDir)
	c.App().Exec("CREATE TEMP TABLE old AS SELECT 1 id")
	// holdPlans takes a lock that makes a setup wait at its second step.
	holdPlans := func() (release func()) {
		psql := c.Command(t.Context(), "psql", "-At", "postgres")
		input, err := psql.StdinPipe()
		pgtest.Must(t, err)
		pgtest.Must(t, psql.Start())
		fmt.Fprintln(input, "BEGIN; LOCK pg_tablespace IN SHARE MODE;")
		pgtest.Until(t, "it has the lock", func() bool {
			return c.Run("psql", "-Atc", "select count(*) from pg_locks where mode = 'ShareLock' and relation = 1213") == "1\n"
		})
		return func() {
			input.Close()
			pgtest.Must(t, psql.Wait())
		}
	}

	term := ssh(command)
	term.Await("Catalog of erp", "on disk         1", "pg_class")
	term.Resize(160, 48)
	term.Await("LAST STATEMENT", "■ in RAM")
	term.Resize(80, 24)
	term.AwaitGone("■ in RAM")

	// Killing the console in the middle of a change has the same effect as a crash of the host.
	release := holdPlans()
	throughWizard(term)
	term.Await("▸ Create the tablespace")
	pgtest.Must(t, syscall.Kill(consolePID(t, c), syscall.SIGKILL))
	term.Wait()
	term = ssh(command)
	term.Await("setup has not finished")

	// The connection drops during the second attempt, while the killed run's last statement is still waiting.
	throughWizard(term)
	term.Await("▸ Create the tablespace")
	pid := consolePID(t, c)
	pgtest.Must(t, term.Cmd.Process.Kill())
	term.Wait()
	release()
	pgtest.Until(t, "the console ends", gone(fmt.Sprint("/proc/", pid)))

	term = ssh(command)
	term.Await("0 B of 1 GiB")
	term.Press("6")
	term.Await("● Migration", "they move when it reconnects")
	term.Press("q")
	if term.Wait() != 0 || !term.Restored() {
		t.Errorf("it ended badly:\n%s", term.Screen())
	}
	ssh(command + " setup --dry-run").Await("Nothing to change")
}

// consolePID finds the one pgtempest that uses a cluster's state directory.
func consolePID(t *testing.T, c *pgtest.Cluster) int {
	entries, err := os.ReadDir("/proc")
	pgtest.Must(t, err)
	for _, entry := range entries {
		line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && strings.HasPrefix(string(line), pgtest.Program(t)) && strings.Contains(string(line), c.StateDir) {
			return pid
		}
	}
	t.Fatal("the console is not running")
	return 0
}

func TestInsideTmuxAndScreen(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	for _, multiplexer := range [][]string{{"tmux", "-u", "-f", "/dev/null", "-S", c.Folder.Path + "/tmux", "new"},
		{"screen", "-U", "-c", "/dev/null"}} {
		_, err := exec.LookPath(multiplexer[0])
		pgtest.Need(t, err == nil, multiplexer[0])
		inner := c.Pgtempest()
		cmd := exec.Command(multiplexer[0], append(multiplexer[1:], inner.Args...)...)
		cmd.Env = append([]string{"SCREENDIR=" + c.Folder.Path + "/screen"}, inner.Env...)
		term := pgtest.NewTerminal(t, cmd, 80, 25)
		term.Await("╭ Temp files", "pg_class", "q quit")
		term.Press("3")
		term.Await("DEAD ROWS")
		const home, end, ctrlW = "\x1b[1~", "\x1b[4~", "\x17"
		term.Press("2/two wrong", ctrlW, home, "one ", end, "three", pgtest.Enter)
		term.Await("/ one two three", "no session matches")
		if term.Press("q"); term.Wait() != 0 {
			t.Errorf("%s ended badly:\n%s", multiplexer[0], term.Screen())
		}
	}
}
