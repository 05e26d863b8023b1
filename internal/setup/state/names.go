package state

import (
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"
)

// formatWithBytes is the format of a record with a name that is not UTF-8, which
// JSON cannot hold. Such a name is stored as a NUL, which no name has, and its
// bytes in hex. Other records stay in format 1, which an older watch can read.
const formatWithBytes = 2

func escapeBytes(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return "\x00" + hex.EncodeToString([]byte(name))
}

func unescapeBytes(stored string) string {
	digits, escaped := strings.CutPrefix(stored, "\x00")
	name, err := hex.DecodeString(digits)
	if escaped && err == nil {
		return string(name)
	}
	return stored
}

// withNames returns a copy in which every name from the server has been converted.
func (s Setup) withNames(convert func(string) string) Setup {
	s.Roles, s.Databases, s.Logins = slices.Clone(s.Roles), slices.Clone(s.Databases), slices.Clone(s.Logins)
	names := []*string{&s.Name, &s.FormerSetting}
	for i := range s.Roles {
		names = append(names, &s.Roles[i])
	}
	for i := range s.Databases {
		names = append(names, &s.Databases[i].Name)
	}
	for i := range s.Logins {
		names = append(names, &s.Logins[i].Database, &s.Logins[i].Role)
	}
	if s.Unfinished != nil {
		s.Unfinished = new(*s.Unfinished)
		names = append(names, &s.Unfinished.Only, &s.Unfinished.Title)
	}
	for _, name := range names {
		*name = convert(*name)
	}
	return s
}
