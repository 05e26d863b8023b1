// Package advice holds what the operator is told to do, as values. The command
// line prints a [Command] as a shell line, and the console names its key.
package advice

import (
	"fmt"
	"strings"
)

// An Action is one step of a remedy: a [Text], a [ForVendor], a [Command] or an [SQL].
type Action interface{ Part() Part }

// A Part is an action as it is printed. A recording gives these back.
type Part struct {
	Words  string
	Paste  string // follows on a line of its own, which is never wrapped
	Vendor bool   // they are for those who can change the application
}

// Part makes a stored part an [Action] again.
func (p Part) Part() Part { return p }

// A Text is advice that only a person can carry out.
type Text string

// Textf formats a [Text].
func Textf(format string, args ...any) Text { return Text(fmt.Sprintf(format, args...)) }

// Part implements [Action].
func (t Text) Part() Part { return Part{Words: string(t)} }

// VendorHeading and a name begin the first [ForVendor] of a remedy. History finds that part by it.
const VendorHeading = "For the vendor of "

// A ForVendor is a change to the application's SQL.
type ForVendor string

// Part implements [Action].
func (v ForVendor) Part() Part { return Part{Words: string(v), Vendor: true} }

// An SQL is statements to paste, with the words that lead to them.
type SQL struct{ Before, Statements string }

// Part implements [Action].
func (s SQL) Part() Part { return Part{Words: s.Before, Paste: s.Statements} }

// A Remedy is actions in the order in which they are read.
type Remedy []Action

// Paragraphs joins the words of the parts, up to each line to paste. What is for the vendor stands apart.
func (r Remedy) Paragraphs() []Part {
	var joined []Part
	for _, action := range r {
		part, last := action.Part(), len(joined)-1
		if last < 0 || joined[last].Paste != "" || joined[last].Vendor != part.Vendor {
			joined = append(joined, part)
			continue
		}
		joined[last] = Part{joined[last].Words + " " + part.Words, part.Paste, part.Vendor}
	}
	return joined
}

func (r Remedy) String() string {
	var lines []string
	for _, paragraph := range r.Paragraphs() {
		lines = append(lines, paragraph.Words, paragraph.Paste)
	}
	return strings.TrimSpace(strings.Join(lines, "\n"))
}
