// Package sqltext reads statement text as pg_stat_activity holds it.
package sqltext

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

var charmaps = map[string]encoding.Encoding{
	"LATIN1": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "LATIN5": charmap.ISO8859_9, "LATIN7": charmap.ISO8859_13,
	"LATIN9": charmap.ISO8859_15, "ISO_8859_5": charmap.ISO8859_5, "ISO_8859_7": charmap.ISO8859_7,
	"KOI8R": charmap.KOI8R, "KOI8U": charmap.KOI8U, "WIN866": charmap.CodePage866, "WIN874": charmap.Windows874,
	"WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252,
	"WIN1253": charmap.Windows1253, "WIN1254": charmap.Windows1254, "WIN1255": charmap.Windows1255,
	"WIN1256": charmap.Windows1256, "WIN1257": charmap.Windows1257, "WIN1258": charmap.Windows1258,
}

// Decode turns a statement in a database's encoding into UTF-8, with its
// passwords hidden. Bytes of an encoding that it does not know become U+FFFD.
func Decode(raw []byte, databaseEncoding string) string {
	if from, ok := charmaps[databaseEncoding]; ok {
		raw, _ = from.NewDecoder().Bytes(raw) // a charmap replaces what it cannot map
	}
	return plain.Redact(strings.ToValidUTF8(string(raw), string(utf8.RuneError)))
}

var verbs = []string{
	"SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "ANALYZE", "COMMIT", "BEGIN", "CREATE", "DROP", "WITH", "MERGE",
	"ALTER", "VACUUM", "COPY", "CALL", "DO", "ROLLBACK", "SET", "DISCARD", "LOCK", "EXPLAIN", "FETCH", "DECLARE", "REINDEX",
	"CLUSTER", "REFRESH", "LISTEN", "UNLISTEN", "NOTIFY", "MOVE", "CLOSE",
}

// Kind names a statement by its first keywords. The result is from a short,
// fixed list, so it reveals nothing else of the text.
func Kind(statement string) string {
	if statement == "" {
		return ""
	}
	first, rest := word(statement)
	switch {
	case is(first, "CREATE"):
		second, rest := word(rest)
		if is(second, "LOCAL", "GLOBAL", "UNIQUE") {
			second, _ = word(rest)
		}
		if is(second, "TEMP", "TEMPORARY") {
			return "CREATE TEMP"
		}
		if is(second, "INDEX") {
			return "CREATE INDEX"
		}
	case is(first, "END"):
		return "COMMIT"
	case is(first, "START"):
		return "BEGIN"
	case is(first, "ABORT"):
		return "ROLLBACK"
	case is(first, "ANALYSE"):
		return "ANALYZE"
	case is(first, "autovacuum"):
		return "autovacuum"
	}
	for _, verb := range verbs {
		if is(first, verb) {
			return verb
		}
	}
	return "other"
}

func is(word string, keywords ...string) bool {
	for _, keyword := range keywords {
		if len(word) == len(keyword) && strings.EqualFold(word, keyword) {
			return true
		}
	}
	return false
}

// word returns the next run of letters, past space, brackets and comments.
func word(text string) (word, rest string) {
	for {
		text = strings.TrimLeft(text, " \t\r\n(;")
		switch {
		case strings.HasPrefix(text, "--"):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text, "*/")
		default:
			end := 0
			for end < len(text) && (text[end]|0x20)-'a' < 26 {
				end++
			}
			return text[:end], text[end:]
		}
	}
}
