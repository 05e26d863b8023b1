package setup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// runByPatroni does not go by Patroni's file alone, since a backup takes that along to servers that have no Patroni.
func runByPatroni(server postmaster.Process) bool {
	if _, err := os.Lstat(server.Proc("cwd/patroni.dynamic.json")); err != nil {
		return false
	}
	if startedByPatroni(server) {
		return true
	}
	// Patroni also takes over a server that is running. It looks after one server only.
	processes, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is well formed
	return slices.ContainsFunc(processes, isPatroni) && !slices.ContainsFunc(postmaster.All(), startedByPatroni)
}

// PatroniLacksAServer reports whether a Patroni on this host runs no server, as while it rebuilds one.
func PatroniLacksAServer() bool {
	here := func(process string) bool { return postmaster.SameFile(process+"/ns/mnt", "/proc/self/ns/mnt") }
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	return slices.ContainsFunc(processes, func(p string) bool { return isPatroni(p+"/cmdline") && here(p) }) &&
		!slices.ContainsFunc(postmaster.All(), func(p postmaster.Process) bool { return startedByPatroni(p) && here(p.Proc("")) })
}

// startedByPatroni looks for two of the settings that Patroni always puts on the command line.
func startedByPatroni(server postmaster.Process) bool {
	line, _ := os.ReadFile(server.Proc("cmdline")) // it may have stopped
	return strings.Contains(string(line), "cluster_name=") && strings.Contains(string(line), "wal_log_hints=")
}

func isPatroni(cmdline string) bool {
	line, _ := os.ReadFile(cmdline) // it may have ended
	words := strings.Split(string(line), "\x00")
	return strings.HasPrefix(filepath.Base(words[0]), "python") &&
		slices.ContainsFunc(words, func(word string) bool { return strings.TrimSuffix(filepath.Base(word), ".py") == "patroni" })
}
