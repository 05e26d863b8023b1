// Package platform describes the ERP platforms whose SQL an operator cannot change: how to know each, and what can be changed instead.
// Each platform is data in one file, and one entry of [All].
package platform

import (
	"regexp"
	"slices"
	"strings"
)

// All are the platforms that can be known.
var All = []*Platform{OneC, LSFusion}

// A Platform is known by two signs together, since many applications have the first: the names of its temp tables, and a mark or a column.
type Platform struct {
	ID, Name string // the id is released, in JSON and in history
	// TempPrefix and a number make the name of each temp table.
	TempPrefix string
	// Marks are pieces of its SQL, exactly as it writes them.
	Marks []string
	// FirstColumn matches that column of its temp tables, as the catalog spells it.
	FirstColumn *regexp.Regexp

	// Reconnect is a sentence: its own way to renew its connections.
	Reconnect string
	Levers    []Lever
	// LessChurn is what its developers can do.
	LessChurn string
	// Hiders are the settings of its builds of PostgreSQL that keep temp tables out of sight.
	Hiders []Hider
}

// A Need is what a finding calls for.
type Need int

// The needs.
const (
	FewerTruncates Need = iota
	FewerCreates
	FewerEmptyings
	FewerAnalyzes
	Statistics
	FewerIdleSessions
)

// A Lever is something that the operator can change.
type Lever struct {
	For []Need
	// If a setting of the server is named, the lever is offered only while that is in the state When.
	Setting    string
	When       State
	Words, SQL string
}

// A State is that of a setting that only some builds have.
type State int

// The states.
const (
	Absent State = iota
	Off
	On
)

// A Hider is a setting that keeps temp tables out of a place while it is on.
type Hider struct {
	Setting string
	From    Place
}

// A Place is where temp tables are seen.
type Place string

// The places. Their words follow the name of a setting.
const (
	Catalog Place = "keeps temp tables out of the catalog"
	Files   Place = "gives a small temp table no file"
)

// ByID returns nil for an id that is not known.
func ByID(id string) *Platform {
	if i := slices.IndexFunc(All, func(p *Platform) bool { return p.ID == id }); i >= 0 {
		return All[i]
	}
	return nil
}

// Hiders lists those of all platforms. A build hides the tables of any application.
func Hiders() (hiders []Hider) {
	for _, p := range All {
		hiders = append(hiders, p.Hiders...)
	}
	return hiders
}

// Settings names all that a lever or a hider depends on.
func Settings() (names []string) {
	for _, p := range All {
		for _, lever := range p.Levers {
			names = append(names, lever.Setting)
		}
		for _, hider := range p.Hiders {
			names = append(names, hider.Setting)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// IsTempName reports whether the platform would give a temp table this name.
func (p *Platform) IsTempName(name string) bool {
	number, ok := strings.CutPrefix(name, p.TempPrefix)
	return ok && number != "" && strings.Trim(number, "0123456789") == ""
}
