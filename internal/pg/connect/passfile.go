package connect

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgpassfile"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// findPassword reads the password file as libpq does. pgx would also use one that
// others can read, and would send the first server's password to all the servers.
func (c *driverConfig) findPassword(o options) error {
	c.Password = o["password"]
	if c.Password != "" {
		return nil
	}
	path := cmp.Or(o["passfile"], inHome(".pgpass"))
	info, err := os.Stat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Mode().Perm()&0o077 != 0) {
		c.ignoredPassfile = path
		return nil
	}
	file, err := pgpassfile.ReadPassfile(path)
	if err != nil {
		return nil //nolint:nilerr // the server may want no password
	}
	for i, server := range c.servers() {
		find := func(host string) string { return file.FindPassword(host, fmt.Sprint(server.Port), c.Database, c.User) }
		password := find(strings.TrimPrefix(server.Host, abstractMark))
		if filepath.IsAbs(server.Host) {
			// A line for localhost stands for the usual socket directories, and here for any that has no line of its own.
			password = cmp.Or(password, find("localhost"))
			if slices.Contains(postmaster.SocketDirs, server.Host) {
				password = cmp.Or(find("localhost"), password)
			}
		}
		if i > 0 && password != c.Password {
			return errors.New("the password file has different passwords for these hosts: name one host")
		}
		c.Password = password
	}
	return nil
}
