package fstab

import (
	"errors"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func entryAt(mountPoint string) Entry {
	return Entry{Source: "tmpfs", MountPoint: mountPoint, Type: "tmpfs", Options: []string{"rw", "size=1G", "nofail"}}
}

func at(mountPoint string) func(Entry) bool {
	return func(e Entry) bool { return e.MountPoint == mountPoint }
}

// A failer is a *testing.T or a *rapid.T.
type failer interface{ Fatalf(string, ...any) }

var hexEscape = regexp.MustCompile(`\\x[0-9a-f]{2}`)

// readWithFindmnt returns the mount points and options of the tmpfs lines, as findmnt reads them.
func readWithFindmnt(t failer, scratch, content string) (lines []string) {
	file := filepath.Join(scratch, "fstab")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatalf("%v", err)
	}
	options := strings.Fields("--fstab --raw --noheadings --types tmpfs --output TARGET,OPTIONS --tab-file")
	output, err := exec.Command("findmnt", append(options, file)...).Output()
	_, noMatch := errors.AsType[*exec.ExitError](err)
	if err != nil && !noMatch {
		t.Fatalf("%v", err)
	}
	for line := range strings.Lines(string(output)) {
		target, options, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		decode := func(text string) string {
			return hexEscape.ReplaceAllStringFunc(text, func(hex string) string {
				b, _ := strconv.ParseUint(hex[2:], 16, 8)
				return string([]byte{byte(b)})
			})
		}
		lines = append(lines, path.Clean(decode(target))+" "+decode(options))
	}
	return lines
}

func described(entries []Entry) (lines []string) {
	for _, e := range entries {
		if e.Type == "tmpfs" {
			lines = append(lines, e.MountPoint+" "+strings.Join(e.Options, ","))
		}
	}
	return lines
}

// checkEdits adds two entries, changes one, and removes them in either order.
func checkEdits(t failer, content, mountPoint string) (withOne string) {
	first, second := entryAt(mountPoint), entryAt(mountPoint+"/2")
	withOne = Set(content, at(first.MountPoint), first)
	if !strings.HasPrefix(withOne, content) || Set(withOne, at(first.MountPoint), first) != withOne {
		t.Fatalf("%q became %q, or changed again", content, withOne)
	}
	got, want := described(Parse(withOne)), described(append(Parse(content), first))
	if !slices.Equal(got, want) {
		t.Fatalf("%q reads as %q, want %q", withOne, got, want)
	}
	first.Options = []string{"size=2G"}
	both := Set(Set(withOne, at(second.MountPoint), second), at(first.MountPoint), first)
	for _, order := range [][2]Entry{{first, second}, {second, first}} {
		restored := Remove(Remove(both, at(order[0].MountPoint)), at(order[1].MountPoint))
		if restored != content {
			t.Fatalf("%q came back as %q", content, restored)
		}
	}
	return withOne
}

func checkWithFindmnt(t failer, scratch, content, mountPoint string) {
	edited := checkEdits(t, content, mountPoint)
	want := append(readWithFindmnt(t, scratch, content), mountPoint+" rw,size=1G,nofail")
	if got := readWithFindmnt(t, scratch, edited); !slices.Equal(got, want) {
		t.Fatalf("findmnt reads %q as %q, want %q", edited, got, want)
	}
}

const ours = "/srv/temp/PG_17_202406281/16384"

// saved gives a file as different editors and accidents leave it.
func saved(content string) []string {
	utf16 := "\xff\xfe" + strings.Join(strings.Split(content, ""), "\x00") + "\x00"
	crlf := strings.ReplaceAll(content, "\n", "\r\n")
	return []string{
		content, crlf, strings.TrimSuffix(content, "\n"), strings.TrimSuffix(crlf, "\n"), strings.TrimSuffix(crlf, "\r\n"),
		strings.ReplaceAll(content, "\n", "\r"), "\ufeff" + content, "# \xe4\xe8\xf1\xea\n" + content,
		content + "\n\n \t", content + "# end \\", utf16,
	}
}

func TestEditsKeepEveryOtherByte(t *testing.T) {
	untidy := "# comment\nUUID=1\t/   ext4 defaults 0 1\nbroken\n  tmpfs /tmp tmpfs size=1G\n#tmpfs " + ours + " tmpfs rw 0 0\n"
	contents := []string{"", "\n", marker, untidy}
	samples, _ := filepath.Glob("../../../../shared/samples/fstab/*")
	for _, sample := range samples {
		file, err := Read(sample)
		if err != nil {
			t.Fatal(err)
		}
		contents = append(contents, file.Content)
	}
	scratch := t.TempDir()
	for _, content := range contents {
		for _, variant := range saved(content) {
			checkWithFindmnt(t, scratch, variant, ours)
		}
	}
}

func TestLinesMeanWhatFindmntSays(t *testing.T) {
	scratch := t.TempDir()
	gap := rapid.SampledFrom([]string{" ", "\t", "  \t "})
	line := rapid.Custom(func(t *rapid.T) string {
		var text strings.Builder
		for _, choices := range [][]string{
			{"tmpfs", " none", "#tmpfs", "\t# x", "\ufefftmpfs"},
			{"/a", "/a/", `/a\040b`, `/a\134040`, `/a\4`, "/диск", "/\xe4", `/"q"`, "/a#b"},
			{"tmpfs", "tmpfs", "ext4"},
			{"rw", "size=1G,nofail", `context="a:b:c1,c2",ro`},
			{"0", "1"},
			{"0", "2"},
			{"# note", "7"},
		}[:rapid.IntRange(1, 7).Draw(t, "fields")] {
			text.WriteString(rapid.SampledFrom(choices).Draw(t, "field") + gap.Draw(t, "gap"))
		}
		return strings.TrimRight(text.String(), " \t") + rapid.SampledFrom([]string{"\n", "\r\n", " \n", "\n\n"}).Draw(t, "ending")
	})
	rapid.Check(t, func(t *rapid.T) {
		content := strings.Join(rapid.SliceOfN(line, 0, 12).Draw(t, "lines"), "")
		if rapid.Bool().Draw(t, "unterminated") {
			content = strings.TrimSuffix(content, "\n")
		}
		got, want := described(Parse(content)), readWithFindmnt(t, scratch, content)
		if !slices.Equal(got, want) {
			t.Fatalf("%q reads as %q, but findmnt says %q", content, got, want)
		}
		checkWithFindmnt(t, scratch, content, "/ours"+rapid.StringOf(rapid.RuneFrom([]rune(" \t\\\"'#,04é日\u00a0"))).Draw(t, "name"))
	})
}

func TestLinesThatOnlySystemdMountsAreRead(t *testing.T) {
	for _, tail := range []string{"# note", "x", "0 0x", "0 #"} {
		got := described(Parse("tmpfs /a tmpfs size=1G " + tail + "\n"))
		if !slices.Equal(got, []string{"/a size=1G"}) {
			t.Errorf("with %q after the options: %q", tail, got)
		}
	}
}

func TestSetReplacesALineMadeByHandInPlace(t *testing.T) {
	const before = "# mine\r\nnone  /x/  tmpfs  size=9G\r\n/dev/b /b xfs ro 0 0\r\nnone /x tmpfs rw\r\n"
	const after = "# mine\r\ntmpfs /x tmpfs rw,size=1G,nofail 0 0\r\n/dev/b /b xfs ro 0 0\r\n"
	if got := Set(before, at("/x"), entryAt("/x")); got != after {
		t.Errorf("got %q", got)
	}
}

func FuzzEdits(f *testing.F) {
	for _, content := range saved("UUID=1 / ext4 defaults 0 1\n" + marker) {
		f.Add(content, "a b\\040")
	}
	f.Fuzz(func(t *testing.T, content, name string) {
		mountPoint := path.Clean("/ours/" + name)
		taken := func(e Entry) bool { return strings.HasPrefix(e.MountPoint, mountPoint) }
		if mountPoint != "/" && !strings.Contains(name, "\x00") && !slices.ContainsFunc(Parse(content), taken) {
			checkEdits(t, content, mountPoint)
		}
	})
}
