// Package mounts finds the mount that holds a path, from a process's mount table.
package mounts

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// A Table is mounts in the order of /proc/PID/mountinfo.
type Table []*mountinfo.Info

// Parse reads the text of a mountinfo file.
func Parse(text []byte) (Table, error) {
	return mountinfo.GetMountsFromReader(bytes.NewReader(text), nil)
}

// Holding returns the mount that a path lies on, or an empty one.
func (t Table) Holding(path string) *mountinfo.Info {
	// A later mount covers every earlier one at or beneath its own directory,
	// except the root, which a boot may list after what is mounted on it.
	var root *mountinfo.Info
	for _, mount := range slices.Backward(t) {
		if mount.Mountpoint == "/" {
			root = cmp.Or(root, mount)
		} else if Within(path, mount.Mountpoint) {
			return mount
		}
	}
	if root == nil {
		return &mountinfo.Info{}
	}
	return root
}

// InRAM reports whether a path lies on a tmpfs.
func (t Table) InRAM(path string) bool { return t.Holding(path).FSType == "tmpfs" }

// TmpfsAround returns the tmpfs mounts that hold dir or lie beneath it, and are not covered.
func (t Table) TmpfsAround(dir string) Table {
	var found Table
	holding := t.Holding(dir)
	for _, mount := range t {
		if mount.FSType == "tmpfs" && (mount == holding || Within(mount.Mountpoint, dir) && mount == t.Holding(mount.Mountpoint)) {
			found = append(found, mount)
		}
	}
	return found
}

// Within reports whether a clean path is dir or lies beneath it.
func Within(path, dir string) bool {
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || dir == "/" || path[len(dir)] == '/')
}
