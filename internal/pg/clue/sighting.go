package clue

// A Sighting is what a session was running when something happened to a temp relation's file of its own.
type Sighting struct {
	Database, Application string
	Act                   Act
	// Statement has no literals. It is empty if the session had moved on, or this role may not see it.
	Statement string
	// Explicit is set if the text itself names the act, as CREATE TEMP does and a function call does not.
	Explicit bool
	// Weight is the relations a second that the sighting stands for.
	Weight float64
}

// An Act is something that is done to a temp relation.
type Act int

// The acts.
const (
	Create  Act = iota
	Replace     // its files, as TRUNCATE does
	Empty       // in place
	Drop
)
