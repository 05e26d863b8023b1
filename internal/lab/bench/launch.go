// Package bench measures what a RAM disk would give a server, on that server's
// host and before any setup.
//
// [Launch] reads the server's version, settings and place on disk, and hands
// them to a worker: this same program, run again in a private mount namespace.
// The worker mounts a tmpfs, becomes the server's account for good, and runs
// the workloads in a throwaway cluster. It never learns how to reach the real server.
//
// Turns are short and the catalog is fresh. So it does not show what builds up over hours:
// catalog bloat, huge directories, or the lock contention of hundreds of sessions.
package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// Notice is what the operator agrees to before a run.
const Notice = "The benchmark loads this host's CPUs and the server's disk for about a minute, " +
	"and takes up to 1 GiB each of memory and disk, in a throwaway cluster; your server is only read, but may slow down meanwhile."

// Progress is how far a run has come.
type Progress struct {
	Done float64 // from 0 to 1
	Step string
}

// A RefusedError is a reason not to load this host. Nothing was started.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return e.Reason }

func refuse(format string, args ...any) error { return &RefusedError{fmt.Sprintf(format, args...)} }

// Options shape a run. The zero value is the default run.
type Options struct {
	Levers   bool     // also rank the other changes to the pooled workload
	Only     []string // ids of workloads; none means all
	Rounds   int      // zero for as many of defaultRounds as fit in a minute
	TurnTime time.Duration
}

const (
	fewestRounds, defaultRounds, mostRounds = 3, 5, 20

	shortestTurn, defaultTurn, longestTurn = 10 * time.Millisecond, 300 * time.Millisecond, 3 * time.Second
)

// Check reports options that are out of range.
func (o Options) Check() error {
	if o.Rounds != 0 && (o.Rounds < fewestRounds || o.Rounds > mostRounds) {
		return fmt.Errorf("--rounds %d is out of range: choose from %d to %d", o.Rounds, fewestRounds, mostRounds)
	}
	if o.TurnTime != 0 && (o.TurnTime < shortestTurn || o.TurnTime > longestTurn) {
		return fmt.Errorf("--turn %s is out of range: choose from %s to %s", o.TurnTime, shortestTurn, longestTurn)
	}
	for _, id := range o.Only {
		if !slices.Contains(WorkloadIDs(), id) {
			return fmt.Errorf("there is no workload %q: choose from %s", id, strings.Join(WorkloadIDs(), ", "))
		}
	}
	if o.Levers && len(o.Only) > 0 && !slices.Contains(o.Only, pooled.id) {
		return fmt.Errorf("--levers changes the %s workload: add it to --only", pooled.id)
	}
	return nil
}

// Launch runs the benchmark beside the server of config. It prints nothing,
// calls progress from the calling goroutine, and has cleaned up when it returns.
func (o Options) Launch(ctx context.Context, config connect.Config, progress func(Progress)) (Report, error) {
	if err := o.Check(); err != nil {
		return Report{}, err
	}
	progress(Progress{Step: "reading the server's settings"})
	server, err := inspectServer(ctx, config)
	if err != nil {
		return Report{}, cmp.Or(ctx.Err(), err)
	}

	var folder string
	var outcome event
	err = job{Server: server, Options: o}.runInWorker(ctx, func(e event) {
		if e.Progress != nil {
			progress(*e.Progress)
		}
		folder, outcome = cmp.Or(folder, e.Folder), e
	})
	if err != nil && folder != "" {
		// The worker died. Root must not delete in a folder of the server's account, so a new worker does it.
		err = errors.Join(err, job{Server: server, Leftover: folder}.runInWorker(context.WithoutCancel(ctx), func(event) {}))
	}
	switch {
	case ctx.Err() != nil || err != nil:
		return Report{}, cmp.Or(ctx.Err(), err)
	case outcome.Refused:
		return Report{}, &RefusedError{outcome.Failure}
	case outcome.Report == nil:
		return Report{}, errors.New(outcome.Failure)
	}
	return *outcome.Report, nil
}

// A job is what a worker reads from its standard input. The end of that input
// stops it, whether this process closes the pipe or is killed.
type job struct {
	Server   server
	Options  Options
	Leftover string // if set, only remove this folder of a dead worker
}

// An event is one line of a worker's output. The last has a report or a failure.
type event struct {
	Progress *Progress
	Folder   string
	Report   *Report
	Failure  string
	Refused  bool
}

// runInWorker has a worker do the job, and waits for it to end.
func (j job) runInWorker(ctx context.Context, receive func(event)) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var complaints bytes.Buffer
	// The worker does not inherit the environment, which may hold a password.
	cmd := &exec.Cmd{Path: self, Args: []string{workerName}, Dir: "/", Env: []string{"PATH=/usr/bin:/bin"}, Stderr: &complaints}
	sandbox.Isolate(cmd)
	// In its own session, the worker survives Ctrl-C to clean up, and the server's account gets no terminal.
	cmd.SysProcAttr.Setsid = true

	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer input.Close()
	output, workerOutput, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout = workerOutput
	ended, err := sandbox.Start(cmd)
	workerOutput.Close()
	if err != nil {
		return refuse("the benchmark needs a private mount namespace for its RAM disk (%v): run it as root on the host", err)
	}

	_ = json.NewEncoder(input).Encode(j) // a worker that cannot read it is reported when it ends
	defer context.AfterFunc(ctx, func() { input.Close() })()
	for events := json.NewDecoder(output); ; {
		var e event
		if events.Decode(&e) != nil {
			break
		}
		receive(e)
	}
	input.Close()
	if err := <-ended; err != nil {
		firstLine, _, _ := strings.Cut(complaints.String(), "\n")
		return fmt.Errorf("the benchmark ended early (%s): check the host's free memory, and run it again",
			strings.TrimSpace(err.Error()+" "+plain.Line(firstLine)))
	}
	return nil
}
