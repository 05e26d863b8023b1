package setup

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var digits = regexp.MustCompile(`\d+`)

// versionedParent returns the directory above the data directory that is named
// after the server's major version, such as /var/lib/postgresql/15, or "".
func (o *Observed) versionedParent() string {
	major := strconv.Itoa(o.Version / 10000)
	for dir := filepath.Dir(o.Process.DataDir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if slices.Contains(digits.FindAllString(filepath.Base(dir), -1), major) {
			return dir
		}
	}
	return ""
}

// DefaultLocation is as near the data directory as it can be and still outlive an upgrade,
// after which the version's directory is deleted. It never leaves the file system for that.
func (o *Observed) DefaultLocation(name string) string {
	parent, base := filepath.Dir(o.Process.DataDir), filepath.Base(o.Process.DataDir)
	versioned := o.versionedParent()
	if versioned != "" && o.Mounts.Holding(filepath.Dir(versioned)) == o.Mounts.Holding(parent) {
		parent = filepath.Dir(versioned)
	}
	// Some backup tools take a path that begins with the data directory's to be inside it.
	name += "_" + base
	if strings.HasPrefix(name, base) {
		name = "pg_" + name
	}
	return filepath.Join(parent, name)
}

// InOldVersionsDirectory reports whether the location is a default that lay beside the data directory before an upgrade.
func (p Place) InOldVersionsDirectory() bool {
	if p.Stored == nil || p.Stored.OwnedFrom != p.Location || p.versionedParent() == "" {
		return false
	}
	then, now := filepath.Dir(p.Location), filepath.Dir(p.Process.DataDir)
	return strings.Contains(filepath.Base(p.Location), DefaultName+"_") &&
		then != now && digits.ReplaceAllString(then, "") == digits.ReplaceAllString(now, "")
}

// Former returns the place that this one is moving from, if any.
func (p Place) Former() (Place, bool) {
	if p.Stored == nil || p.Stored.MovedFrom == "" {
		return Place{}, false
	}
	return p.PlaceAt(p.Stored.MovedFrom, ""), true
}

func (c *comparison) compareLocation() {
	former, moving := c.Former()
	switch {
	case moving && (!c.Standby || len(former.OwnRAMDiskPaths()) > 0):
		c.add(Gap{Kind: OldLocation}, "the former tablespace is still there", "setup has not yet removed %s", former.Location)
	case !c.Standby && c.InOldVersionsDirectory():
		c.add(Gap{Kind: OldLocation}, "the tablespace lies in an old version's directory",
			"deleting %s, as is usual after an upgrade, would destroy live temp tables", filepath.Dir(c.Location))
	}
}
