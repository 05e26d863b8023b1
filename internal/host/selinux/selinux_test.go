package selinux

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// What needs a loaded policy is in make test-boot.

func TestOnlyAWellFormedLabelIsRead(t *testing.T) {
	for text, want := range map[string]string{
		"system_u:object_r:postgresql_db_t:s0\x00":          "postgresql_db_t",
		`"system_u:object_r:container_file_t:s0:c1,c2"`:     "container_file_t",
		"system_u:object_r:var_t":                           "var_t",
		"unconfined\n":                                      "", // AppArmor's answer
		"<<none>>\n":                                        "",
		`system_u:object_r:var_t:s0",suid,x="`:              "",
		"system_u:object_r:var_t (dir (all)))\n(allow a:s0": "",
	} {
		if got := OfMount([]string{"rootcontext=" + text, "nofail"}).Type(); got != want {
			t.Errorf("%q has type %q, want %q", text, got, want)
		}
	}
}

func TestAPathStaysTextInThePolicy(t *testing.T) {
	const path = `/srv/a.b "c") (d*`
	got := Pattern(path)
	if strings.ContainsAny(got, ` "()`) {
		t.Errorf("%s could end the rule", got)
	}
	matcher := regexp.MustCompile("^" + got + "$")
	if !matcher.MatchString(path) || matcher.MatchString(strings.Replace(path, ".", "x", 1)) {
		t.Errorf("%s does not match exactly %s", got, path)
	}
}

func TestRelabelKeepsToTheOwnersFiles(t *testing.T) {
	pgtest.NeedRoot(t)
	const label, owner = Label("system_u:object_r:postgresql_db_t:s0"), 12345
	top := t.TempDir()
	at := func(name string) string { return filepath.Join(top, name) }
	pgtest.Must(t, os.MkdirAll(at("location/version"), 0o700))
	for _, name := range []string{"location/version/table", "secret", "other"} {
		pgtest.Must(t, os.WriteFile(at(name), nil, 0o600))
	}
	pgtest.Must(t, os.Link(at("secret"), at("location/hard")))
	pgtest.Must(t, os.Symlink(at("other"), at("location/soft")))
	for _, name := range []string{"location", "location/version", "location/version/table", "location/soft", "other"} {
		pgtest.Must(t, os.Lchown(at(name), owner, owner))
	}
	pgtest.Must(t, Relabel(at("location"), label))
	for name, want := range map[string]bool{"location": true, "location/version/table": true, "secret": false, "other": false} {
		if got := OfFile(at(name)); (got == label) != want {
			t.Errorf("%s has label %q", name, got)
		}
	}
}
