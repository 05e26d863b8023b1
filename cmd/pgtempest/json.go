package main

import (
	"encoding/json"
	"io"
	"slices"
)

// wroteJSON keeps a failure from adding a second document to the output.
var wroteJSON bool

// A failureJSON is what --json prints when a command has no document of its own to give.
type failureJSON struct {
	Format   int    `json:"format"`
	Error    string `json:"error"`
	ExitCode int    `json:"exit_code"`
}

// wantsJSON does not rely on the flags, since the failure may be in reading them.
func wantsJSON(args []string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return arg == "--json" || arg == "--json=true" })
}

func writeJSON[T any](w io.Writer, document T) error {
	wroteJSON = true
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
