package selinux

import (
	"os"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// A Confinement is how the policy holds a server. The zero value holds it to nothing.
type Confinement struct {
	Process Label
	// Files is the data directory's label, which suits all that the server must write to.
	Files Label
}

// ConfinementOf returns the zero value if labels make no difference to the server.
func ConfinementOf(server postmaster.Process) Confinement {
	if !Enabled() {
		return Confinement{}
	}
	current, _ := os.ReadFile(server.Proc("attr/current")) // an unknown label is denied nothing
	data := OfFile(server.Proc("cwd"))
	c := Confinement{parse(string(current)), data.as("object_r", data.Type())}
	// A server that may make files in / is unconfined. One that may not make them
	// in its data directory runs only because nothing is enforced, and has no label to copy.
	if !c.Denies(OfFile("/")) || c.Files == "" || c.Denies(c.Files) {
		return Confinement{}
	}
	return c
}

// Confined reports whether labels make a difference to the server.
func (c Confinement) Confined() bool { return c.Process != "" }

// Denies reports whether the server may not treat a directory with this label as its own.
func (c Confinement) Denies(dir Label) bool {
	// In some shared directories, such as /tmp, it may make files, but a tablespace needs more.
	return c.Confined() && (denies(c.Process, dir, "add_name") || denies(c.Process, dir, "create"))
}

// DeniesPassing reports whether the server may not reach what lies beneath a directory with this label.
func (c Confinement) DeniesPassing(dir Label) bool {
	return c.Confined() && denies(c.Process, dir, "search")
}
