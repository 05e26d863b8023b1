// Package fstab reads an fstab as the boot does, and edits single entries
// without touching any other byte.
package fstab

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// An Entry is one mount, with its octal escapes decoded.
type Entry struct {
	Source     string
	MountPoint string // cleaned
	Type       string
	Options    []string
}

// Option returns the value of an option, or "" and true for one that takes
// none. As in mount(8), the last one wins.
func (e Entry) Option(name string) (value string, ok bool) {
	for _, option := range e.Options {
		if key, v, _ := strings.Cut(option, "="); key == name {
			value, ok = v, true
		}
	}
	return value, ok
}

// NoAuto reports whether the entry is left unmounted at boot: it has noauto, and no later option undoes that.
func (e Entry) NoAuto() (noauto bool) {
	for _, option := range e.Options {
		noauto = option == "noauto" || noauto && option != "auto"
	}
	return noauto
}

// String writes the entry as a line of six fields, without a line break.
func (e Entry) String() string {
	return fmt.Sprintf("%s %s %s %s 0 0", escape(e.Source), escape(e.MountPoint), escape(e.Type), escape(strings.Join(e.Options, ",")))
}

// Parse returns the entries of an fstab. What follows the options is ignored:
// mount(8) wants numbers there, but systemd mounts the line whatever it finds.
func Parse(content string) []Entry {
	var entries []Entry
	for line := range strings.Lines(content) {
		if entry, ok := parseLine(line); ok {
			entries = append(entries, entry)
		}
	}
	return entries
}

func parseLine(line string) (Entry, bool) {
	line = withoutEnding(line)
	fields := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	if len(fields) < 3 || fields[0][0] == '#' || strings.Contains(line, "\x00") {
		return Entry{}, false
	}
	entry := Entry{Source: unescape(fields[0]), MountPoint: path.Clean(unescape(fields[1])), Type: unescape(fields[2])}
	if len(fields) > 3 {
		entry.Options = optionPattern.FindAllString(unescape(fields[3]), -1)
	}
	return entry, true
}

func withoutEnding(line string) string {
	return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
}

var (
	optionPattern = regexp.MustCompile(`(?:"[^"]*"|[^,])+`) // SELinux contexts hold quoted commas
	escapePattern = regexp.MustCompile(`\\[0-3][0-7]{2}`)
)

func unescape(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	return escapePattern.ReplaceAllStringFunc(field, func(octal string) string {
		b, _ := strconv.ParseUint(octal[1:], 8, 8) // the pattern admits nothing else
		return string([]byte{byte(b)})
	})
}

func escape(field string) string {
	var escaped strings.Builder
	for _, b := range []byte(field) {
		if b <= ' ' || b == '\\' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}
