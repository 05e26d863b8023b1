package selinux

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// A Module is one rule of pgtempest's in the host's policy. Unlike an entry of
// semanage, it has a name that shows whose it is, so removing it takes nobody else's rule.
type Module struct{ Name, Rule string }

const mountModulePrefix = "pgtempest_mount_"

// MountModule lets mount(8) mount on directories with a label. Servers with the same label share it.
func MountModule(dir Label) Module {
	return Module{mountModulePrefix + dir.Type(), fmt.Sprintf("(allow %s %s (dir (mounton)))", mountType, dir.Type())}
}

// IsMountModule reports whether [MountModule] gives this name.
func IsMountModule(name string) bool { return strings.HasPrefix(name, mountModulePrefix) }

// PathModule makes a relabel give a label to a directory and all that it holds.
func PathModule(path string, label Label) Module {
	rule := fmt.Sprintf(`(filecon "%s(/.*)?" any (system_u object_r %s ((s0) (s0))))`, Pattern(path), label.Type())
	return Module{PathModuleName(path), rule}
}

// PathModuleName is the name that [PathModule] gives.
func PathModuleName(path string) string {
	return fmt.Sprintf("pgtempest_location_%.4x", sha256.Sum256([]byte(path)))
}

// Pattern matches exactly a path. The policy takes no space, quote or byte outside ASCII.
// The brackets tell libselinux that the name is not to be compared as plain text.
func Pattern(path string) string {
	const plain = "/_-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	var escaped strings.Builder
	for _, b := range []byte(path) {
		if strings.IndexByte(plain, b) >= 0 {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, `[\x%02x]`, b)
		}
	}
	return escaped.String()
}

// InstallLines are the shell lines that do what [Install] does.
func InstallLines(modules []Module) (lines []string) {
	command := []string{"semodule"}
	for _, m := range modules {
		lines = append(lines, quote.Shell("printf", `%s\n`, m.Rule)+" >"+m.Name+".cil")
		command = append(command, "-i", m.Name+".cil")
	}
	return append(lines, quote.Shell(command...))
}

// Install adds modules to the policy, for this boot and later ones. It adds all of them or none.
func Install(ctx context.Context, modules []Module) error {
	dir, err := os.MkdirTemp("", "pgtempest-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // the policy has its own copy
	command := []string{"semodule"}
	for _, m := range modules {
		file := filepath.Join(dir, m.Name+".cil")
		if err := os.WriteFile(file, []byte(m.Rule+"\n"), 0o600); err != nil {
			return err
		}
		command = append(command, "-i", file)
	}
	_, err = run(ctx, command...)
	return err
}

// RemoveLine is the shell line that does what [Remove] does.
func RemoveLine(names []string) string { return quote.Shell(removal(names)...) }

// Remove takes modules out of the policy.
func Remove(ctx context.Context, names []string) error {
	_, err := run(ctx, removal(names)...)
	return err
}

func removal(names []string) []string {
	command := []string{"semodule"}
	for _, name := range names {
		command = append(command, "-r", name)
	}
	return command
}

// Installed returns the names of pgtempest's modules in the policy.
func Installed(ctx context.Context) ([]string, error) {
	list, err := run(ctx, "semodule", "-l")
	return slices.DeleteFunc(strings.Fields(list), func(name string) bool { return !strings.HasPrefix(name, "pgtempest_") }), err
}

// defaults spares a watcher from starting a program at each check.
var defaults struct {
	sync.Mutex
	policy string // changes at each load of a policy
	labels map[string]Label
}

// Default returns the label that a relabel would give to a directory. It is empty if the directory would keep its own.
func Default(ctx context.Context, path string) (Label, error) {
	defaults.Lock()
	defer defaults.Unlock()
	status, err := os.ReadFile(kernel + "/status")
	if err != nil || string(status) != defaults.policy {
		defaults.policy, defaults.labels = string(status), map[string]Label{}
	}
	if label, ok := defaults.labels[path]; ok {
		return label, nil
	}
	answer, err := run(ctx, "matchpathcon", "-n", "-m", "dir", path)
	if err != nil {
		return "", err
	}
	defaults.labels[path] = parse(answer)
	return defaults.labels[path], nil
}

func run(ctx context.Context, command ...string) (string, error) {
	program, err := exec.LookPath(command[0])
	if err != nil {
		program = "/usr/sbin/" + command[0] // not on the PATH of cron, or of an ordinary account
	}
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, program, command[1:]...)
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s, which comes with the package policycoreutils, failed (%w): %s",
			command[0], err, strings.TrimSpace(complaint.String()))
	}
	return string(output), nil
}
