package proof

import (
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

// A Profile is a sample of the whole server's CPU.
type Profile struct {
	At         time.Time
	InRAM      bool // the server had a RAM disk
	Summary    string
	FileSystem float64
	Tmpfs      float64
	Causes     []profile.Row
}

// ProfileOf keeps what a report and the console show of a profile that has shares.
func ProfileOf(p cpuprofile.Profile, at time.Time, inRAM bool) Profile {
	return Profile{at, inRAM, profile.Summary(p), p.Shares[cpuprofile.FileSystem], p.Shares[cpuprofile.Tmpfs], profile.Causes(p)}
}

func (l *Ledger) mergeProfiles(others []Profile) {
	const mostProfiles = 20
	all := slices.Concat(l.Profiles, others)
	slices.SortStableFunc(all, func(a, b Profile) int { return a.At.Compare(b.At) })
	l.Profiles = slices.CompactFunc(all, func(a, b Profile) bool { return a.At.Equal(b.At) })
	onDisk, seenOnDisk := l.latestProfile(false)
	l.Profiles = l.Profiles[max(0, len(l.Profiles)-mostProfiles):]
	if seenOnDisk && onDisk.At.Before(l.Profiles[0].At) { // it cannot be taken again after setup
		l.Profiles[0] = onDisk
	}
}

func (l *Ledger) latestProfile(inRAM bool) (Profile, bool) {
	for _, p := range slices.Backward(l.Profiles) {
		if p.InRAM == inRAM {
			return p, true
		}
	}
	return Profile{}, false
}

// FileSystemShare is a sentence about the latest profiles with no RAM disk and with one, or empty if there is neither.
func (l *Ledger) FileSystemShare() string {
	var parts []string
	if p, ok := l.latestProfile(false); ok {
		parts = append(parts, profile.Percent(p.FileSystem)+" with no RAM disk")
	}
	if p, ok := l.latestProfile(true); ok {
		parts = append(parts, profile.Percent(p.FileSystem)+" with one, where tmpfs took "+profile.Percent(p.Tmpfs))
	}
	if parts == nil {
		return ""
	}
	return "The file system's share of the whole server's CPU was " + strings.Join(parts, ", and ") + "."
}
