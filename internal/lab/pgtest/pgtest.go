// Package pgtest gives tests real PostgreSQL clusters of their own, in a
// private mount namespace. A package that uses it calls [Main] from TestMain.
package pgtest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
)

// shared holds what the tests of one package have in common.
var shared *sandbox.Folder

// Main runs the package's tests in a private mount namespace.
func Main(m *testing.M) int {
	if !sandbox.Isolated() {
		code, err := sandbox.Rerun()
		if err != nil {
			fmt.Fprintln(os.Stderr, "the tests cannot run:", err)
			return 1
		}
		sandbox.Sweep(sandbox.DefaultParent)
		return code
	}
	// The developer's own settings must not lead a test to the developer's own server.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "PG") && !strings.HasPrefix(name, "PGTEMPEST_") {
			os.Unsetenv(name)
		}
	}
	flag.Parse()
	err := errors.Join(sandbox.HideSystemd(), hideClusters())
	if err == nil {
		shared, err = sandbox.NewFolder(sandbox.DefaultParent)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the tests cannot run:", err)
		return 1
	}
	code := m.Run()
	if err := shared.Remove(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// hideClusters covers the places where packages put theirs.
func hideClusters() (failed error) {
	for _, dir := range []string{"/etc/postgresql", "/var/lib/pgsql", "/var/lib/pgpro"} {
		if _, err := os.Stat(dir); err == nil {
			failed = errors.Join(failed, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
		}
	}
	return failed
}

// Folder returns a directory that the server's account can enter. It goes, with
// whatever is mounted in it, when the test ends.
func Folder(t testing.TB) *sandbox.Folder {
	t.Helper()
	folder, err := sandbox.NewFolder(sandbox.DefaultParent)
	Must(t, err)
	t.Cleanup(func() {
		if err := folder.Remove(); err != nil {
			t.Error(err)
		}
	})
	return folder
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Patience is how long a condition may take on a busy machine before a test fails.
const Patience = 90 * time.Second

// Eventually waits until check returns nil, and fails with its last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(pause)
	}
}

// Until waits until a condition holds.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("until %s", what)
		}
		return nil
	})
}

// Need ends a test that cannot run here: it fails in CI and is skipped elsewhere.
func Need(t testing.TB, available bool, what string) {
	t.Helper()
	switch {
	case available:
	case os.Getenv("CI") != "":
		t.Fatalf("this test needs %s", what)
	default:
		t.Skipf("this test needs %s", what)
	}
}

// NeedRoot ends a test that a user namespace is not enough for.
func NeedRoot(t testing.TB) {
	t.Helper()
	Need(t, os.Geteuid() == 0, "root")
}
