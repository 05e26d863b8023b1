// Package noquery stops Bubble Tea from asking the terminal for its colours
// while the program starts, which takes five seconds if it never answers.
//
// Bubble Tea asks in an init function. This package imports only os, so it is
// initialised earlier, and sets TERM=dumb until [Done].
package noquery

import "os"

var term, wasSet = os.LookupEnv("TERM")

func init() { os.Setenv("TERM", "dumb") }

// Done puts TERM back.
func Done() {
	if wasSet {
		os.Setenv("TERM", term)
	} else {
		os.Unsetenv("TERM")
	}
}
