package connect

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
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
func Parse(connString string) (Config, error) {
	o, err := optionsOf(connString)
	if err != nil {
		return Config{}, unusable(err)
	}
	if _, err := pgx.ParseConfig(connString); err != nil && strings.Contains(err.Error(), "failed to parse as") {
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

// With returns connString, a URI or keyword/value string, with one parameter overridden.
func With(connString, key, value string) string {
	if !isURI(connString) {
		return connString + " " + key + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
	}
	pair := key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	if _, afterUser := splitURI(connString); strings.Contains(afterUser, "?") {
		return strings.TrimSuffix(connString, "&") + "&" + pair
	}
	return connString + "?" + pair
}

// AddressOf resolves connString against the environment and the service file.
func AddressOf(connString string) (Address, error) {
	config, err := Parse(connString)
	return config.Address, err
}

// DatabaseIn returns the database that a connection string names, or "".
func DatabaseIn(connString string) string {
	given, _ := optionsOf(connString) // a bad service names none
	return given["dbname"]
}

func isURI(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

func splitURI(uri string) (userInfo, rest string) {
	_, rest, _ = strings.Cut(uri, "://")
	if i := strings.IndexAny(rest, "@/"); i >= 0 && rest[i] == '@' {
		return rest[:i], rest[i+1:]
	}
	return "", rest
}
