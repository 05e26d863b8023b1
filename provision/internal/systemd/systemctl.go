// Package systemd speaks to systemd, and knows the files of the watch service.
// It decides nothing: provision turns what it says into steps.
package systemd

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Running reports whether systemd manages this host.
func Running() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// Systemctl runs systemctl, and returns what it printed.
func Systemctl(ctx context.Context, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	answer := strings.TrimSpace(string(output))
	if err != nil {
		return answer, fmt.Errorf("systemctl %s failed (%w): %s", args[0], err, answer)
	}
	return answer, nil
}

// Enabled reports whether the service starts at boot.
func (s Service) Enabled(ctx context.Context) bool { return s.is(ctx, "enabled") }

// Active reports whether the service runs now.
func (s Service) Active(ctx context.Context) bool { return s.is(ctx, "active") }

func (s Service) is(ctx context.Context, state string) bool {
	answer, _ := Systemctl(ctx, "is-"+state, string(s)) // it fails to say no
	return answer == state
}
