package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var buildProgram = sync.OnceValues(func() (string, error) {
	path := filepath.Join(shared.Path, "pgtempest")
	output, err := exec.Command("go", "build", "-o", path, "github.com/pgtempest/pgtempest/cmd/pgtempest").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return path, nil
})

// Program returns the path of the pgtempest binary, built from this tree.
func Program(t testing.TB) string {
	t.Helper()
	path, err := buildProgram()
	Must(t, err)
	return path
}

// Pgtempest prepares the program to run against this cluster's application
// database as the superuser, with the cluster's fstab and state directory.
func (c *Cluster) Pgtempest(args ...string) *exec.Cmd {
	c.t.Helper()
	cmd := exec.Command(Program(c.t), append(args, "--fstab", c.Fstab, "--state-dir", c.StateDir)...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + c.Folder.Path,
		"PGHOST=" + c.Home, fmt.Sprint("PGPORT=", c.Port), "PGUSER=" + Superuser, "PGDATABASE=" + Database,
	}
	return cmd
}

// A Result is how a program ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Finish runs cmd to its end, with no terminal.
func Finish(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		Must(t, err)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}
