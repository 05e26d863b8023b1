package fstab

import "strings"

// marker is the comment above each entry that [Set] adds. [Remove] removes it too.
const marker = "# RAM disk for PostgreSQL's temp tables, managed by pgtempest (format 1)\n"

// Set makes entry the only one that matches. It takes the place of the first
// match, or else goes at the end, after the mounts that it may lie beneath.
func Set(content string, matches func(Entry) bool, entry Entry) string {
	edited, found := rewrite(content, matches, entry.String())
	switch {
	case found:
		return edited
	case unterminated(content):
		// The file has no final newline. Keep it so, and Remove can restore it exactly.
		return content + "\n" + marker + entry.String()
	}
	return content + marker + entry.String() + "\n"
}

// Remove takes out the entries that match. It reverses [Set] byte for byte.
func Remove(content string, matches func(Entry) bool) string {
	edited, _ := rewrite(content, matches, "")
	return edited
}

// rewrite removes every match, but puts replacement, if any, in place of the first.
func rewrite(content string, matches func(Entry) bool, replacement string) (edited string, found bool) {
	var kept []string
	for line := range strings.Lines(content) {
		entry, ok := parseLine(line)
		switch last := len(kept) - 1; {
		case !ok || !matches(entry):
			kept = append(kept, line)
			continue
		case !found && replacement != "":
			kept = append(kept, replacement+line[len(withoutEnding(line)):])
		case last >= 0 && withoutEnding(kept[last]) == withoutEnding(marker):
			kept = kept[:last]
		}
		found = true
	}
	edited = strings.Join(kept, "")
	if unterminated(content) {
		edited = strings.TrimSuffix(edited, "\n")
	}
	return edited, found
}

func unterminated(content string) bool { return content != "" && !strings.HasSuffix(content, "\n") }
