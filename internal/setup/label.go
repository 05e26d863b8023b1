package setup

import (
	"encoding/json"
	"strings"
)

// A label is a line in the tablespace's comment. Unlike the record, it travels
// with the WAL and with backups, so a standby or a restored server learns from
// it what to prepare. It holds only numbers, since root acts on it.
type label struct {
	NoGuard bool             `json:"no_guard"`
	Sizes   map[uint32]int64 `json:"sizes"` // of each RAM disk, by database
}

const labelPrefix = "pgtempest format 1: "

// label returns the zero label if the tablespace has none.
func (p Place) label() label {
	if p.Tablespace == nil {
		return label{}
	}
	for line := range strings.Lines(p.Tablespace.Comment) {
		var found label
		text, ok := strings.CutPrefix(line, labelPrefix)
		if ok && json.Unmarshal([]byte(text), &found) == nil {
			return found
		}
	}
	return label{}
}

// IsLabelled reports whether setup has given a database a RAM disk on some server of the cluster.
func (p Place) IsLabelled(d Database) bool { return p.label().Sizes[d.OID] > 0 }

// Comment returns the tablespace's comment with the label of what is wanted. Other lines stay.
func (p Place) Comment(w Wanted) string {
	wanted := label{NoGuard: w.NoGuard, Sizes: map[uint32]int64{}}
	for _, d := range w.AllDisks() {
		wanted.Sizes[d.OID] = d.Limits.Size
	}
	var comment strings.Builder
	if p.Tablespace != nil {
		for line := range strings.Lines(p.Tablespace.Comment) {
			if !strings.HasPrefix(line, labelPrefix) {
				comment.WriteString(strings.TrimSuffix(line, "\n") + "\n")
			}
		}
	}
	text, _ := json.Marshal(wanted) // numbers always encode
	return comment.String() + labelPrefix + string(text)
}
