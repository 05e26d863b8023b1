// Pgtempest is a terminal console for a PostgreSQL server that is drowning in
// temporary tables. It shows what they cost, and moves them to a RAM disk with
// no restart. Run pgtempest --help for the commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// Exit codes are part of the command-line contract.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitRefused = 3 // by a safety check, with nothing changed
)

// An exitError ends the program with a code of its own. With no cause, it prints nothing.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string { return fmt.Sprint(e.cause) }
func (e *exitError) Unwrap() error { return e.cause }

func usageError(cause error) error { return &exitError{exitUsage, cause} }

func main() { os.Exit(run()) }

func run() int {
	// A database host has dozens of cores, and the runtime would spend memory and wake-ups on each.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := newRootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok {
		exit = &exitError{exitFailed, err}
	}
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "pgtempest:", plain.Text(err.Error()))
		if wantsJSON(os.Args[1:]) && !wroteJSON {
			_ = writeJSON(os.Stdout, failureJSON{1, err.Error(), exit.code}) // the exit code says it too
		}
	}
	return exit.code
}
