package postmaster

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAKeyNeverChanges(t *testing.T) {
	if got := (Identity{"/var/lib/postgresql/15/main", 7}).Key(); got != "d0506a2406ce" {
		t.Error(got)
	}
}

func TestAnUnknownPartOfAnIdentityMatches(t *testing.T) {
	server := Identity{"/a", 1}
	for other, want := range map[Identity]bool{server: true, {"/a", 0}: true, {"", 1}: true, {"/a", 2}: false, {"/b", 1}: false, {}: false} {
		if server.Matches(other) != want {
			t.Errorf("for %v, want %t", other, want)
		}
	}
}

func TestAStoppedServersAddressComesFromItsFiles(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		file, content string
		port          uint16
		sockets       []string
	}{
		{"postgresql.conf", "#port = 1\ninclude_dir 'conf.d'\ninclude 'postgresql.conf'\n", 5432, SocketDirs},
		{"conf.d/a.conf", "Port=5433 # x\r\nunix_socket_directories = '/a, \"/b c\"'\n", 5433, []string{"/a", "/b c"}},
		{"postgresql.auto.conf", "port = '5434'\n", 5434, []string{"/a", "/b c"}},
		{"postmaster.opts", `postgres "-D" "/x" "--port=5435" "-k" "@d"`, 5435, []string{"@d"}},
	} {
		path := filepath.Join(dir, step.file)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(step.content), 0o600) != nil {
			t.Fatal("cannot write ", path)
		}
		got := settingsOf(dir, dir+"/postgresql.conf").server(Identity{})
		if got.Port != step.port || !slices.Equal(got.SocketDirs, step.sockets) {
			t.Errorf("after %s: %+v", step.file, got)
		}
	}
}
