package monitor

import "github.com/pgtempest/pgtempest/internal/pg/cpuprofile"

// UseProfile takes the causes of the server time from a profile that has just ended.
func (m *Monitor) UseProfile(p cpuprofile.Profile) { m.set.GiveProfile(p) }
