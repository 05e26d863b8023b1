//go:build scene

package scene

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// A tool is a monitor, set to refresh every second.
type tool struct {
	name     string
	args     []string
	useful   *regexp.Regexp // matches its first frame that has figures from the server
	asks     string         // a prompt to answer with Enter
	optional bool
	program  string // the variable that holds its path, for a build of pgtempest
}

// firstSession is a row with its role, or, where there are several databases, with its database and application.
var firstSession = regexp.MustCompile(`(erp_app|\d +erp +\S*) +(idle|active)`)

var tools = []tool{
	{name: "pgtempest", program: "PGTEMPEST_PROGRAM", useful: firstSession}, // as shipped: static, with no race detector
	{name: "baseline", program: "PGTEMPEST_BASELINE", useful: firstSession, optional: true},
	// Without -W, pg_top connects anew for every refresh, which costs it more.
	{name: "pg_top", args: []string{"-s", "1", "-W"}, asks: "Password", useful: regexp.MustCompile(`erp_app +\d`)},
	{name: "pg_activity", args: []string{"--refresh", "1"}, useful: regexp.MustCompile(`Sessions: \d`)},
	{name: "pgcenter", args: []string{"top"}, useful: regexp.MustCompile(`activity: *\d`), optional: true},
}

func (t tool) role() string { return "as_" + t.name }

func installed() []tool {
	return slices.DeleteFunc(slices.Clone(tools), func(t tool) bool {
		_, err := exec.LookPath(cmp.Or(os.Getenv(t.program), t.name))
		return t.optional && err != nil
	})
}

// A run is a tool on a terminal of 160x48.
type run struct {
	tool
	*pgtest.Terminal
	firstFrame time.Duration
}

func (s *scene) start(t tool) *run {
	cmd := s.Pgtempest("-U", t.role())
	if t.program != "" {
		cmd.Path, cmd.Env = os.Getenv(t.program), s.environment(cmd.Env)
		if t.name == "baseline" {
			cmd.Args[len(cmd.Args)-1] += "-baseline"                                // so that each records its history
			_ = exec.Command("cp", "-aT", s.StateDir, s.StateDir+"-baseline").Run() // there is none before a setup
		}
	} else {
		environment := cmd.Env
		cmd = exec.Command(
			t.name,
			slices.Concat(t.args, []string{"-h", s.Home, "-p", fmt.Sprint(s.Port), "-U", t.role(), "-d", pgtest.Database})...)
		cmd.Env = environment
	}
	began := time.Now()
	r := &run{tool: t, Terminal: pgtest.NewTerminal(s.b, cmd, 160, 48)}
	if t.asks != "" {
		r.until(s, regexp.MustCompile(t.asks))
		r.Press("x", pgtest.Enter)
	}
	r.until(s, t.useful)
	r.firstFrame = time.Since(began)
	return r
}

// environment names no database if the scene has many, so that pgtempest watches them all.
func (s *scene) environment(variables []string) []string {
	return slices.DeleteFunc(variables, func(v string) bool { return s.manyDatabases && strings.HasPrefix(v, "PGDATABASE=") })
}

// untilScanned opens the Sessions pane of a full scene, and waits for each session's count of files.
func (r *run) untilScanned(s *scene) {
	r.Press("2")
	r.until(s, regexp.MustCompile(`erp_app .* 1,66\d`))
}

// until looks at the screen within a millisecond of any output.
func (r *run) until(s *scene, pattern *regexp.Regexp) {
	for seen, deadline := -1, time.Now().Add(pgtest.Patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if sent := len(r.Output()); sent != seen {
			seen = sent
			if pattern.MatchString(r.Screen()) {
				return
			}
		}
	}
	s.b.Fatalf("%s never showed %s:\n%s", r.name, pattern, r.Screen())
}

func (r *run) stop(s *scene) {
	_ = r.Cmd.Process.Kill()
	r.Wait()
	pgtest.Until(s.b, "its backends end", func() bool { return len(s.backends(r.role())) == 0 })
}

func (r *run) residentMB() float64 {
	return float64(field(fmt.Sprintf("/proc/%d/status", r.Cmd.Process.Pid), `VmRSS:\s*(\d+)`)) * 1024 / 1e6
}

func (r *run) peakMB() float64 {
	return float64(field(fmt.Sprintf("/proc/%d/status", r.Cmd.Process.Pid), `VmHWM:\s*(\d+)`)) * 1024 / 1e6
}

// cpu is the time that a tool has cost so far. Backends that have ended are
// charged to pgtempest, the only one whose connections come and go.
func (s *scene) cpu(r *run) (client, server time.Duration) {
	for _, pid := range s.backends(r.role()) {
		server += cpuOf(pid)
	}
	if r.name == "pgtempest" {
		server += reapedBy(s.PID())
	}
	return cpuOf(r.Cmd.Process.Pid) + reapedBy(r.Cmd.Process.Pid), server
}

func (s *scene) backends(role string) []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		title, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		if pid, err := strconv.Atoi(entry.Name()); err == nil && strings.HasPrefix(string(title), "postgres: "+role+" ") &&
			field(fmt.Sprintf("/proc/%d/status", pid), `PPid:\s*(\d+)`) == int64(s.PID()) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func cpuOf(pid int) time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &used) // one that has ended is counted by reapedBy
	return time.Duration(used.Nano())
}

func reapedBy(pid int) time.Duration {
	stat := fmt.Sprintf("/proc/%d/stat", pid)
	const tick = 10 * time.Millisecond
	return time.Duration(field(stat, `\) (?:\S+ ){13}(\d+)`)+field(stat, `\) (?:\S+ ){14}(\d+)`)) * tick
}

func field(file, pattern string) int64 {
	content, _ := os.ReadFile(file)
	match := regexp.MustCompile(pattern).FindSubmatch(content)
	if match == nil {
		return 0
	}
	n, _ := strconv.ParseInt(string(match[1]), 10, 64)
	return n
}
