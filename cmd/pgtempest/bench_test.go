package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestBenchCommand(t *testing.T) {
	c := pgtest.Start(t)
	short := []string{"bench", "--only", "pooled", "--rounds", "3", "--turn", "20ms"}

	t.Run("does not start", func(t *testing.T) {
		for _, test := range []struct {
			args string
			code int
			says string
		}{
			{"", exitUsage, "add --yes"},
			{"--yes --read-only", exitRefused, "--read-only forbids bench"},
			{"--yes --rounds 2", exitUsage, "choose from 3 to 20"},
			{"--yes --turn 1h", exitUsage, "choose from 10ms to 3s"},
			{"--yes --only pool", exitUsage, "choose from pooled, "},
			{"--yes --only bulk --levers", exitUsage, "add it to --only"},
		} {
			result := pgtest.Finish(t, c.Pgtempest(strings.Fields("bench "+test.args)...))
			if result.Code != test.code || !strings.Contains(result.Stderr, test.says) || result.Stdout != "" {
				t.Errorf("bench %s: %+v", test.args, result)
			}
		}
	})

	t.Run("json", func(t *testing.T) {
		result := pgtest.Finish(t, c.Pgtempest(append(short, "--yes", "--json")...))
		var document struct {
			Format    int
			Workloads []struct {
				ID, Verdict string
				RAM         struct {
					PerSecond struct{ Median float64 } `json:"per_s"`
				}
			}
		}
		if err := json.Unmarshal([]byte(result.Stdout), &document); err != nil || result.Code != 0 || document.Format != 1 ||
			len(document.Workloads) != 1 {
			t.Fatalf("%v: %+v", err, result)
		}
		if w := document.Workloads[0]; w.ID != "pooled" || w.Verdict == "" || w.RAM.PerSecond.Median <= 0 {
			t.Errorf("%+v", w)
		}
		if !strings.Contains(result.Stderr, "loads this host") || !strings.Contains(result.Stderr, "round 3 of 3") {
			t.Errorf("no notice or no progress:\n%s", result.Stderr)
		}
	})

	t.Run("asks", func(t *testing.T) {
		for answer, says := range map[string]string{"": "nothing was changed", "y": "p99 latency"} {
			terminal := pgtest.NewTerminal(t, c.Pgtempest(short...), 80, 24)
			terminal.Await("loads this host", "Run the benchmark? [y/N]")
			terminal.Press(answer + pgtest.Enter)
			terminal.Await(says)
			if code := terminal.Wait(); (code == 0) != (answer == "y") {
				t.Errorf("answer %q: exit code %d", answer, code)
			}
		}
	})
}

func TestBenchLeavesNothing(t *testing.T) {
	c := pgtest.Start(t)
	for name, end := range map[string]func(terminal *pgtest.Terminal, worker int) (says string){
		"Ctrl-C": func(terminal *pgtest.Terminal, _ int) string {
			terminal.Press(pgtest.CtrlC)
			return "interrupted"
		},
		"kill -9 of the process group": func(terminal *pgtest.Terminal, _ int) string {
			pgtest.Must(t, syscall.Kill(-terminal.Cmd.Process.Pid, syscall.SIGKILL))
			return ""
		},
		"kill -9 of the worker": func(_ *pgtest.Terminal, worker int) string {
			pgtest.Must(t, syscall.Kill(worker, syscall.SIGKILL))
			return "ended early"
		},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := c.Pgtempest("bench", "--yes", "--only", "pooled", "--rounds", "20", "--turn", "3s")
			cmd.Env = append(cmd.Env, "PGPASSWORD=hunter2")
			terminal := pgtest.NewTerminal(t, cmd, 80, 24)
			terminal.Await("% round 1 of 20")
			server, worker := benchProcesses(t, cmd.Process.Pid)
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", worker))
			pgtest.Must(t, err)
			if uids := fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d\n", c.UID); !strings.Contains(string(status), uids) || server.UID != c.UID {
				t.Errorf("the worker or its server is not the server's account:\n%s", status)
			}
			environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", worker))
			if err != nil || strings.Contains(string(environment), "hunter2") {
				t.Errorf("the worker's environment: %q, %v", environment, err)
			}

			terminal.Await(end(terminal, worker))
			if terminal.Wait() == 0 {
				t.Error("exit code 0")
			}
			pgtest.Until(t, "the throwaway cluster is gone", func() bool {
				_, err := os.Stat(filepath.Dir(filepath.Dir(server.DataDir)))
				return os.IsNotExist(err) && !server.Running()
			})
		})
	}
}

// benchProcesses finds the throwaway server of a running command, and the worker between the two.
func benchProcesses(t *testing.T, command int) (server postmaster.Process, worker int) {
	parent := func(pid int) int {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "PPid:\t")
		digits, _, _ := strings.Cut(rest, "\n")
		parent, _ := strconv.Atoi(digits)
		return parent
	}
	for _, server := range postmaster.All() {
		if worker := parent(server.PID); parent(worker) == command {
			return server, worker
		}
	}
	t.Fatal("the command has no throwaway server")
	return server, 0
}
