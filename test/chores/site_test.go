//go:build chores

// Package chores does an operator's ordinary work before and after a setup with no flags, and compares the outcomes.
package chores

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A site is a host laid out as packages do it, with the data in postgresql/VERSION/data and the socket in run.
type site struct {
	*pgtest.Cluster
	t *testing.T
	// review is what setup showed before it changed anything, on one line.
	review string
}

func newSite(t *testing.T) *site {
	pgtest.NeedRoot(t)
	s := &site{Cluster: pgtest.Empty(t, pgtest.BinDir(t)), t: t}
	for _, name := range []string{"postgresql", "run"} {
		s.mkdir(s.path(name))
	}
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.Folder.Path, name) }

func (s *site) mkdir(path string) string {
	pgtest.Must(s.t, os.Mkdir(path, 0o755))
	pgtest.Must(s.t, os.Chown(path, s.UID, s.GID))
	return path
}

func (s *site) bind(from, onto string) {
	pgtest.Must(s.t, unix.Mount(from, onto, "", unix.MS_BIND, ""))
}

// install makes the directory of a version, and turns to its server.
func (s *site) install(binDir, version string) {
	server, err := s.Folder.NewCluster("postgresql/"+version, binDir)
	pgtest.Must(s.t, err)
	s.Cluster.Cluster = server
}

func (s *site) initdb(options ...string) {
	pgtest.Must(s.t, s.Init(s.t.Context(), options...))
	s.Configure("fsync = off", "shared_buffers = 32MB", "max_wal_size = 128MB")
}

func (s *site) start() { s.Up("unix_socket_directories=" + s.path("run") + "," + s.Home) }

const schema = `
psql -c 'create role erp_app login createdb' -c 'create database erp owner erp_app' -c 'create database crm owner erp_app'
for db in erp crm; do psql -U erp_app $db <<SQL
	create table orders (id int primary key, note text);
	insert into orders select g, md5(g::text) from generate_series(1, 50000) g;
	create materialized view totals as select id % 1000 as id, count(*) from orders group by 1;
	create unique index on totals (id);
SQL
done`

// open starts a new server with two databases of one application.
func (s *site) open() {
	s.start()
	s.must(chore{name: "schema", script: schema})
}

// pgtempest is given only the way to the server, and the site's own fstab and state directory.
func (s *site) pgtempest(args ...string) *exec.Cmd {
	cmd := s.Pgtempest(args...)
	cmd.Path = cmp.Or(os.Getenv("PGTEMPEST_PROGRAM"), cmd.Path) // to try another release
	cmd.Env = append(cmd.Env, "PGDATABASE=", "PGHOST="+s.path("run"))
	return cmd
}

// setUp takes every default, while the application is at work in erp. It returns the message if setup refuses.
func (s *site) setUp() (refusal string) {
	s.t.Helper()
	for range 3 {
		app := s.App()
		defer app.Close()
		app.Exec("create temp table cart as select 1")
	}
	review := pgtest.Finish(s.t, s.pgtempest("setup", "--dry-run"))
	s.review = strings.Join(strings.Fields(review.Stdout+review.Stderr), " ")
	if result := pgtest.Finish(s.t, s.pgtempest("setup", "--yes")); result.Code != 0 {
		return fmt.Sprintf("setup exits %d: %s", result.Code, result.Stderr)
	}
	s.startWatch()
	s.mustUseRAM()
	return ""
}

func (s *site) mustSetUp() {
	s.t.Helper()
	if refusal := s.setUp(); refusal != "" {
		s.t.Fatal(refusal)
	}
}

// mustUseRAM keeps a setup that does nothing from passing.
func (s *site) mustUseRAM() {
	app := s.App()
	defer app.Close()
	app.Exec("create temp table cart (id int)")
	file := pgtest.Value[string](app, "select pg_relation_filepath('cart')")
	var stat unix.Statfs_t
	pgtest.Must(s.t, unix.Statfs(filepath.Join(s.DataDir(), file), &stat))
	if stat.Type != unix.TMPFS_MAGIC {
		s.t.Fatalf("after setup, %s is not in RAM", file)
	}
}

// startWatch runs what the review says to run where there is no systemd.
func (s *site) startWatch() {
	log, err := os.CreateTemp(s.Folder.Path, "watch")
	pgtest.Must(s.t, err)
	defer log.Close()
	logged := func() string {
		content, _ := os.ReadFile(log.Name())
		return string(content)
	}
	named := regexp.MustCompile(`--data-dir \S+`).FindString(s.review)
	cmd := s.pgtempest(strings.Fields("watch " + named)...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ended, err := sandbox.Start(cmd)
	pgtest.Must(s.t, err)
	s.t.Cleanup(func() {
		if len(ended) > 0 {
			s.t.Error("watch has ended by itself")
		}
		_ = cmd.Process.Kill()
		<-ended
		if s.t.Failed() {
			s.t.Logf("the log of watch:\n%s", logged())
		}
	})
	pgtest.Until(s.t, "watch is at work", func() bool { return strings.Contains(logged(), "History goes to") })
}

// A chore is a shell script of the server's account, which runs in an empty directory. What it prints is its outcome.
type chore struct {
	name, script string
	// elsewhere runs it as on another host, which reaches the socket and has a postgresql directory of its own.
	elsewhere bool
	// stops is set if it stops the server.
	stops bool
	// mayFailIf is what the review must say of a chore that no server with a second tablespace can do.
	mayFailIf string
}

const preamble = `set -euo pipefail
psql() { command psql -XqAt -v ON_ERROR_STOP=1 "$@"; }
contents() { psql "$@" -c 'select count(*), sum(hashtext(note)) from orders' -c 'select sum(count) from totals'; }
`

func (s *site) do(c chore) (outcome string, err error) {
	scratch, err := os.MkdirTemp(s.Folder.Path, "chore")
	pgtest.Must(s.t, err)
	defer os.RemoveAll(scratch) //nolint:errcheck // the folder goes at the end
	work := s.mkdir(scratch + "/work")
	pgtest.Must(s.t, os.Chmod(scratch, 0o755))

	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Minute)
	defer cancel()
	cmd := s.Command(ctx, "/bin/bash", "-c", preamble+c.script)
	if c.elsewhere {
		const hide = `mount --bind "$1" "$2" && exec setpriv --reuid "$3" --regid "$4" --clear-groups bash -c "$5"`
		cmd = s.Command(ctx, "/usr/bin/unshare", "--mount", "sh", "-c", hide, "sh",
			s.mkdir(scratch+"/postgresql"), s.path("postgresql"), fmt.Sprint(s.UID), fmt.Sprint(s.GID), preamble+c.script)
		cmd.SysProcAttr.Credential = nil
	}
	cmd.Dir, cmd.WaitDelay = work, time.Second
	cmd.Env = append(cmd.Env, "PATH="+s.BinDir+":"+os.Getenv("PATH"), "PGHOST="+s.path("run"), "PGDATA="+s.DataDir(), "SITE="+s.Folder.Path)
	result := pgtest.Finish(s.t, cmd)
	if c.stops {
		s.Stop(sandbox.Fast)
		s.start()
	}
	if result.Code != 0 {
		return "", fmt.Errorf("exit %d: %s", result.Code, result.Stderr)
	}
	return result.Stdout, nil
}

func (s *site) must(c chore) (outcome string) {
	s.t.Helper()
	outcome, err := s.do(c)
	if err != nil {
		s.t.Fatalf("%s: %v", c.name, err)
	}
	return outcome
}

// compare does the chores, has setUp change the server, and does them again.
func (s *site) compare(setUp func(), chores ...chore) {
	before := make([]string, len(chores))
	for i, c := range chores {
		before[i] = s.must(c)
		if before[i] == "" {
			s.t.Fatalf("%s has no outcome to compare", c.name)
		}
	}
	setUp()
	for i, c := range chores {
		after, err := s.do(c)
		s.t.Run(c.name, func(t *testing.T) {
			switch {
			case err != nil && c.mayFailIf == "":
				t.Errorf("it worked before setup, and now fails with %v", err)
			case err != nil && !regexp.MustCompile(c.mayFailIf).MatchString(s.review):
				t.Errorf("it now fails with %v, and %q is not in the review: %s", err, c.mayFailIf, s.review)
			case err != nil:
				t.Logf("as the review said, it now fails with %v", err)
			case after != before[i]:
				t.Errorf("before setup it gave\n%.2000s\nand now\n%.2000s", before[i], after)
			}
		})
	}
}
