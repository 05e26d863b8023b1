package connect

import (
	"net/url"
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
	return Address{config.address, config.Port, config.User, config.Database}, nil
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

// chosen tells which parts of an address the operator gave; pgx fills in the
// rest with defaults and does not say which.
type chosen struct{ server, user, database bool }

func chosenIn(connString string) chosen {
	given, _ := optionsOf(connString) // dialling reports a bad service
	if given == nil || given["service"] != "" {
		return chosen{true, true, true}
	}
	return chosen{server: given["host"]+given["hostaddr"]+given["port"] != "", user: given["user"] != "", database: given["dbname"] != ""}
}
