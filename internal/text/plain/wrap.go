package plain

import "strings"

// Cut divides text after the last character that fits in width columns.
func Cut(text string, width int) (head, tail string) {
	for at, r := range text {
		_, columns := Cell(r)
		width -= columns
		if width < 0 {
			return text[:at], text[at:]
		}
	}
	return text, ""
}

// Break divides text after the last word that fits in width columns.
// It never splits a word, which may be a path, so a line of one word can be longer.
func Break(text string, width int) (line, rest string) {
	head, tail := Cut(text, width)
	if tail == "" || tail[0] == ' ' {
		return head, strings.TrimLeft(tail, " ")
	}
	if at := strings.LastIndexByte(head, ' '); at > 0 {
		return head[:at], text[at+1:]
	}
	word, rest, _ := strings.Cut(tail, " ")
	return head + word, strings.TrimLeft(rest, " ")
}

// Wrap breaks each line of text to fit in width columns, and puts indent before the lines that it adds.
func Wrap(text string, width int, indent string) []string {
	var lines []string
	for paragraph := range strings.SplitSeq(text, "\n") {
		line, rest := Break(paragraph, width)
		lines = append(lines, strings.TrimRight(line, " "))
		for rest != "" {
			line, rest = Break(rest, width-len(indent))
			lines = append(lines, indent+strings.TrimRight(line, " "))
		}
	}
	return lines
}
