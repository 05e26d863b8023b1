package pgtest

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// MountByHand follows the well-known manual recipe for the application's
// database, with a tmpfs of the given size ("64m"), and returns its path. The
// recipe has no GRANT and this adds no fstab line.
func (c *Cluster) MountByHand(tablespace, size string) string {
	c.t.Helper()
	location := filepath.Join(c.Home, tablespace)
	c.Run("/bin/mkdir", "-m", "700", location)
	admin := c.Admin()
	defer admin.Close()
	admin.Exec(fmt.Sprintf("CREATE TABLESPACE %s LOCATION '%s'", tablespace, location),
		"CREATE TEMP TABLE first (id int) TABLESPACE "+tablespace)
	file := Value[string](admin, "select pg_relation_filepath('first')")
	admin.Exec("DROP TABLE first")
	path, err := filepath.EvalSymlinks(filepath.Join(c.DataDir(), filepath.Dir(file)))
	Must(c.t, err)
	Must(c.t, unix.Mount("tmpfs", path, "tmpfs", unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOATIME, "size="+size))

	admin.Exec("ALTER SYSTEM SET temp_tablespaces = "+tablespace, "select pg_reload_conf()")
	Until(c.t, "the reload has happened", func() bool { return Value[string](admin, "show temp_tablespaces") == tablespace })
	return path
}
