// Package systemd holds the unit that runs pgtempest watch, for hosts where no package installed it.
package systemd

import _ "embed" // for Unit

// Name is the file name of the unit. Its instances are named after ports.
const Name = "pgtempest-watch@.service"

// Unit is the unit's text.
//
//go:embed pgtempest-watch@.service
var Unit string
