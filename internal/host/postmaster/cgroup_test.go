package postmaster

import (
	"os"
	"path/filepath"
	"testing"
)

func TestUnit(t *testing.T) {
	for membership, want := range map[string]string{
		"0::/system.slice/system-postgresql.slice/postgresql@15-main.service\n": "postgresql@15-main.service",
		"4:memory:/\n1:name=systemd:/system.slice/postgresql-13.service\n":      "postgresql-13.service",
		"0::/user.slice/user-1000.slice/user@1000.service/app.slice/pg.service": "",
		"0::/\n": "",
	} {
		if got := unitIn(membership); got != want {
			t.Errorf("unitIn(%q) = %q, want %q", membership, got, want)
		}
	}
}

func TestMemoryLimitIsTheTightestAbove(t *testing.T) {
	root := t.TempDir()
	for _, file := range [][2]string{
		{"a/memory.max", "1000\n"}, {"a/memory.current", "900\n"},
		{"a/memory.stat", "shmem 500\ninactive_file 200\nactive_file 50\n"},
		{"a/b/memory.max", "max\n"}, {"a/b/c/memory.max", "5000\n"},
		{"high/memory.max", "5000\n"}, {"high/memory.high", "800\n"}, {"high/memory.current", "300\n"},
		{"memory/v1/memory.limit_in_bytes", "700\n"}, {"memory/memory.limit_in_bytes", "9223372036854771712\n"},
	} {
		path := filepath.Join(root, file[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(file[1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for membership, want := range map[string]MemoryLimit{
		"0::/a/b/c\n": {1000, 350}, "4:memory:/v1\n0::/a\n": {700, 700}, "4:memory:/\n": {}, "0::/\n": {}, "0::/high\n": {800, 500},
	} {
		got, limited := memoryLimitIn(root, membership)
		if got != want || limited != (want != MemoryLimit{}) {
			t.Errorf("%q: got %v, %v; want %v", membership, got, limited, want)
		}
	}
}
