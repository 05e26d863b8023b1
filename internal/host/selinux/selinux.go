// Package selinux reads and sets SELinux labels, asks the loaded policy what it
// allows, and adds rules to it.
package selinux

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
)

const (
	kernel    = "/sys/fs/selinux"
	attribute = "security.selinux"
)

// Enabled reports whether a policy is loaded. A permissive host counts, since
// it may be made to enforce at any moment.
func Enabled() bool {
	_, err := os.Stat(kernel + "/class/dir")
	return err == nil
}

// Enforcing reports whether what the policy denies really fails.
func Enforcing() bool {
	mode, _ := os.ReadFile(kernel + "/enforce") // there is none without SELinux
	return string(mode) == "1"
}

// A Label is user:role:type, and in most policies :level. The empty one is unknown.
type Label string

// Only a label of this form goes into fstab or a policy.
var wellFormed = regexp.MustCompile(`^[\w.]+:[\w.]+:([\w.]+)(:[\w.,:-]+)?$`)

func parse(text string) Label {
	return Label(wellFormed.FindString(strings.TrimRight(text, "\x00\n")))
}

// Type is the part that the policy's rules are about.
func (l Label) Type() string {
	if parts := wellFormed.FindStringSubmatch(string(l)); parts != nil {
		return parts[1]
	}
	return ""
}

// as returns the system's own label of a role and type, at the same level.
func (l Label) as(role, kind string) Label {
	parts := wellFormed.FindStringSubmatch(string(l))
	if parts == nil {
		return ""
	}
	return Label("system_u:" + role + ":" + kind + parts[2])
}

// MountOption gives the label to the root of a tmpfs, from which its files inherit it.
// The option context would label the file system too, which Debian's policy forbids to the boot.
func (l Label) MountOption() string { return `rootcontext="` + string(l) + `"` }

// IsMountOption reports whether an option gives the root of a mount its label.
func IsMountOption(option string) bool {
	return strings.HasPrefix(option, "context=") || strings.HasPrefix(option, "rootcontext=")
}

// OfMount returns the label that options give to the root of a mount.
func OfMount(options []string) (label Label) {
	for _, option := range options {
		if _, value, _ := strings.Cut(option, "="); IsMountOption(option) {
			label = parse(strings.Trim(value, `"`))
		}
	}
	return label
}

// OfFile returns the label of a file. It follows symlinks: use it only to look.
func OfFile(path string) Label {
	value := make([]byte, 4096)
	size, err := unix.Getxattr(path, attribute, value)
	if err != nil {
		return ""
	}
	return parse(string(value[:size]))
}

// Relabel gives a label to a directory and all that it holds, except lost+found.
// Files of another owner are left, since they may be hard links to anywhere.
func Relabel(path string, label Label) error {
	dir, err := safedir.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	owner, err := dir.Ownership()
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir.Handle())
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // nothing is written through it
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "lost+found" && entry.IsDir() {
			return fs.SkipDir
		}
		if err == nil {
			err = relabelIn(root, name, owner.UID, label)
		}
		if err == nil || errors.Is(err, fs.ErrNotExist) { // temp files come and go
			return nil
		}
		return fmt.Errorf("label %s/%s: %w", path, name, err)
	})
}

func relabelIn(root *os.Root, name string, owner int, label Label) error {
	file, err := root.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFDIR && (kind != unix.S_IFREG || int(stat.Uid) != owner) {
		return nil
	}
	err = unix.Setxattr(fmt.Sprint("/proc/self/fd/", file.Fd()), attribute, []byte(label+"\x00"), 0)
	if errors.Is(err, unix.EOPNOTSUPP) && name != "." { // a mount whose options fix its label
		return nil
	}
	return err
}

// denies reports whether the policy is known to keep a process from doing something to a directory.
func denies(process, dir Label, permission string) bool {
	class, _ := os.ReadFile(kernel + "/class/dir/index") // without them the question below fails
	position, _ := os.ReadFile(kernel + "/class/dir/perms/" + permission)
	bit, err := strconv.Atoi(strings.TrimSpace(string(position)))
	if err != nil {
		return false
	}
	access, err := os.OpenFile(kernel+"/access", os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer access.Close()
	var allowed uint32
	if _, err = fmt.Fprintf(access, "%s %s %s", process, dir, class); err == nil {
		_, err = fmt.Fscanf(access, "%x", &allowed)
	}
	return err == nil && allowed&(1<<(bit-1)) == 0
}

// DeniesMountOn reports whether mount(8) may not mount on a directory with this label, as the boot must.
func DeniesMountOn(dir Label) bool { return denies(dir.as("system_r", mountType), dir, "mounton") }

const mountType = "mount_t"
