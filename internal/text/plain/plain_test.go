package plain

import (
	"strings"
	"testing"
)

func TestNothingSteersTheTerminal(t *testing.T) {
	for text, want := range map[string]string{
		"a\x1b[2Jb": "a\ufffd[2Jb", "a\u009bb": "a\ufffdb", "a\u202eb": "a\ufffdb", "a\xffb": "a\ufffdb",
		"a\tb\nc\u2028d": "a b c d", "таблица 表": "таблица 表",
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
	if got := Text("a\r\nb\a"); got != "a\nb\ufffd" {
		t.Errorf("Text = %q", got)
	}
}

func TestPasswordsAreHidden(t *testing.T) {
	for _, text := range []string{
		"ALTER ROLE a PASSWORD 'it''s hunter2'", "create user a password\n$x$hunter2$x$", "alter role a PassWord E'hunter2",
		"alter role a password /* new */ 'hunter2'", "select dblink('host=a password=hunter2', 'select 1')",
		"CREATE SUBSCRIPTION s CONNECTION 'postgres://a:hunter2@b/c'", `options ("password" 'hunter2')`, "sslpassword = hunter2",
		"execute format('alter role a password %L', 'hunter2')", "postgresql://me@corp.example:hunter2@h/db", "passwd=hunter2", "PWD=hunter2",
		"execute 'alter role a password ''hunter2'''", "password=123 hunter2", "'http://a:80/' || 'postgres://a:1hunter2@b'",
	} {
		if got := Redact(text); strings.Contains(got, "hunter2") {
			t.Errorf("Redact(%q) = %q", text, got)
		}
	}
	const harmless = "select password from users where site = 'https://example.org:8443/a'"
	if got := Redact(harmless); got != harmless {
		t.Errorf("Redact(%q) = %q", harmless, got)
	}
}
