package pgtest

import (
	"os"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

func TestAClusterLeavesNothingBehind(t *testing.T) {
	var folder, mount string
	t.Run("use", func(t *testing.T) {
		c := Start(t)
		folder, mount = c.Folder.Path, c.MountByHand("by_hand", "8m")
		outside, err := mountinfo.PidMountInfo(os.Getppid()) //nolint:staticcheck // the plain way to see another namespace
		Must(t, err)
		for _, m := range outside {
			if m.Mountpoint == mount {
				t.Error("the mount shows outside the tests' namespace")
			}
		}
		if mounted, err := mountinfo.Mounted(mount); !mounted {
			t.Errorf("nothing is mounted: %v", err)
		}
	})
	if _, err := os.Stat(folder); err == nil {
		t.Errorf("%s is still there", folder)
	}
}
