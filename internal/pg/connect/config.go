package connect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// An Address is what a connection string comes to, without its secrets.
type Address struct {
	Host     string // a name, an IP address or a socket directory
	Port     uint16
	User     string
	Database string
}

func (a Address) socket() string { return fmt.Sprintf("%s/.s.PGSQL.%d", a.Host, a.Port) }

// A Config is a connection string that has been read, with what the service file and the
// environment add to it. The password file and certificates are read anew for each connection.
type Config struct {
	Address
	// TakesLastSlot lets a [Guest] use the slot that guests leave free. It is left for the operator's own repairs.
	TakesLastSlot bool

	options options
}

// Parse reads a URI or a keyword/value string as psql does.
func Parse(connString string) (Config, error) { return parse(connString, nil) }

// parse takes from flags what the string leaves out.
func parse(connString string, flags options) (Config, error) {
	given := options{}
	maps.Copy(given, flags)
	maps.Copy(given, optionsIn(connString))
	o, err := given.complete()
	if err != nil {
		return Config{}, unusable(err)
	}
	_, err = pgx.ParseConfig(connString)
	if err != nil && strings.Contains(err.Error(), "failed to parse as") {
		return Config{}, unreadable(err)
	}
	return o.config()
}

func (o options) config() (Config, error) {
	d, err := o.driverConfig()
	if err != nil {
		return Config{}, err
	}
	return Config{Address: Address{d.address, d.Port, d.User, d.Database}, options: o}, nil
}

// with returns the options with one of them changed.
func (o options) with(keyword, value string) options {
	changed := options{}
	maps.Copy(changed, o)
	changed[keyword] = value
	return changed
}

func (o options) connString() (connString string) {
	for _, keyword := range slices.Sorted(maps.Keys(o)) {
		connString = With(connString, keyword, o[keyword])
	}
	return connString
}

// In returns the same way into another database.
func (c Config) In(database string) Config {
	c.options, c.Database = c.options.with("dbname", database), cmp.Or(database, c.User)
	return c
}

// NamedDatabase is empty if the operator named none.
func (c Config) NamedDatabase() string { return c.options["dbname"] }

// ConnString may hold a password.
func (c Config) ConnString() string { return c.options.connString() }

// String holds no password.
func (c Config) String() string { return fmt.Sprint(c.Address) }

// With returns a keyword/value string with one parameter overridden.
func With(connString, key, value string) string {
	return connString + " " + key + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
}
