package connect

import (
	"net/url"
	"os"
	"regexp"
	"strings"
)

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

// An Address is what a connection string comes to, without its secrets.
type Address struct {
	Host     string // a name, an IP address or a socket directory
	Port     uint16
	User     string
	Database string
}

// AddressOf resolves connString against the environment and the service file.
func AddressOf(connString string) (Address, error) {
	config, err := parse(connString)
	if err != nil {
		return Address{}, err
	}
	return Address{config.Host, config.Port, config.User, config.Database}, nil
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

// chosen tells which parts of an address the operator gave; pgx fills in the
// rest with defaults and does not say which.
type chosen struct{ server, user, database bool }

var parameterPattern = regexp.MustCompile(`(?:^|[\s?&])(\w+)\s*=`)

func chosenIn(connString string) chosen {
	given := map[string]bool{}
	for _, match := range parameterPattern.FindAllStringSubmatch(connString, -1) {
		given[match[1]] = true
	}
	has := func(key, variable string) bool { return given[key] || os.Getenv(variable) != "" }
	if has("service", "PGSERVICE") {
		return chosen{true, true, true}
	}
	c := chosen{
		server:   has("host", "PGHOST") || has("port", "PGPORT"),
		user:     has("user", "PGUSER"),
		database: has("dbname", "PGDATABASE") || given["database"],
	}
	if isURI(connString) {
		userInfo, rest := splitURI(connString)
		rest, _, _ = strings.Cut(rest, "?")
		authority, path, _ := strings.Cut(rest, "/")
		c = chosen{c.server || authority != "", c.user || userInfo != "", c.database || path != ""}
	}
	return c
}
